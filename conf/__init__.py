"""The config groups that Hydra composes."""
