name: trees

# The first four are LightGBM's own. An epoch is train.steps_per_epoch rounds, or else four.
params:
  learning_rate: 0.06
  max_depth: 3
  min_data_in_leaf: 500
  feature_fraction: 0.7
  max_rows: 500000  # of longer bars, a trial learns from a random sample
  mirror: true  # turn half of the rows upside down, so that a past drift is not learnt
  pool_share: 0.5  # of the rows, that come from dataset.pool

space:
  learning_rate: {low: 0.02, high: 0.2, log: true}
  max_depth: {low: 2, high: 4, integer: true}
  min_data_in_leaf: {low: 100, high: 3000, integer: true, log: true}
  feature_fraction: {low: 0.3, high: 1.0}
  pool_share: {choices: [0.0, 0.5, 0.8]}

limits:
  learning_rate: {low: 1.0e-4, high: 1.0}
  max_depth: {low: 1, high: 8, integer: true}
  min_data_in_leaf: {low: 1, high: 1000000, integer: true}
  feature_fraction: {low: 0.01, high: 1.0}
  max_rows: {low: 100, high: 100000000, integer: true}
  mirror: {choices: [true, false]}
  pool_share: {low: 0.0, high: 0.95}

memory:
  - {bytes: 20, per: [bars]}
  - {bytes: 500, per: [max_rows]}
