name: tft

params:
  lookback: 8  # bars that the encoder reads; the features of each sum up 256
  hidden: 16
  heads: 4
  dropout: 0.0
  batch: 128  # windows in a step
  learning_rate: 3.0e-3
  weight_decay: 1.0e-2
  input_dropout: 0.0
  mirror: true  # turn half of the windows upside down, so that a past drift is not learnt
  pool_share: 0.9  # with dataset.pool: of the windows at first, and half of that from then on

space:
  lookback: {low: 8, high: 24, integer: true, step: 8}
  hidden: {low: 16, high: 32, integer: true, step: 8}
  dropout: {low: 0.0, high: 0.3}
  learning_rate: {low: 5.0e-4, high: 1.0e-2, log: true}
  weight_decay: {low: 1.0e-3, high: 1.0, log: true}
  pool_share: {choices: [0.0, 0.5, 0.9]}

limits:
  lookback: {low: 1, high: 256, integer: true}
  hidden: {low: 8, high: 2048, integer: true, step: 8}
  heads: {choices: [1, 2, 4, 8]}
  dropout: {low: 0.0, high: 0.9}
  batch: {low: 1, high: 65536, integer: true}
  learning_rate: {low: 1.0e-7, high: 10.0}
  weight_decay: {low: 0.0, high: 10.0}
  input_dropout: {low: 0.0, high: 0.9}
  mirror: {choices: [true, false]}
  pool_share: {low: 0.0, high: 1.0}

memory:
  - {bytes: 160, per: [bars]}
  - {bytes: 200, per: [batch, lookback, hidden]}
  - {bytes: 3600, per: [batch, lookback]}
  - {bytes: 250000, per: [hidden]}
  - {bytes: 600, per: [hidden, hidden]}
