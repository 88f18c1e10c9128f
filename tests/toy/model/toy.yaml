name: toy
params:
  lookback: 2
  batch: 8
  learning_rate: 1.0e-2
  trouble: none
  pause: 0.0  # seconds in each step
  log: ""  # a file that gets a line for each step
space:
  learning_rate: {low: 1.0e-3, high: 1.0e-1, log: true}
