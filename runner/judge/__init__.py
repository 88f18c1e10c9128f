"""Baselines, the backtest, the verdict and the report."""
