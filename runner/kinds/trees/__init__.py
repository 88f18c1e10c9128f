"""LightGBM's quantile trees, as a kind of model."""

LIGHTGBM_SETTINGS = ("learning_rate", "max_depth", "min_data_in_leaf", "feature_fraction")
SETTINGS = (*LIGHTGBM_SETTINGS, "max_rows", "mirror")
