"""A finished model's scores beside the baselines, and the verdict that follows from them."""
