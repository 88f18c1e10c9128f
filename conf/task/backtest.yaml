name: backtest
about: Trade any period with a stored model; no training.
