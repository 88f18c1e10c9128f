"""LightGBM's quantile trees, as a kind of model."""
