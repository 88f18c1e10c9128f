"""Baselines, the backtest and the verdict."""
