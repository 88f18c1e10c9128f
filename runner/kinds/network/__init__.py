"""A torch network from `models/` or the user's own file, as the model. `train/` has its loop."""
