"""Checks and measures training on a GPU, with neither Ray nor Hydra."""
