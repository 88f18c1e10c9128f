"""A finished model: loading it, predicting with it, and training it again on all bars."""
