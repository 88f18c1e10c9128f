name: mamba2

params:
  lookback: 64  # bars in a window
  width: 32
  layers: 2
  state: 16
  head: 32  # channels in each head
  batch: 16  # windows in a step; every bar of each is learnt from
  learning_rate: 2.0e-3
  weight_decay: 1.0e-2
  input_dropout: 0.1
  mirror: true  # turn half of the windows upside down, so that a past drift is not learnt
  pool_share: 0.9  # with dataset.pool: of the windows at first, and half of that from then on

space:
  lookback: {low: 32, high: 96, integer: true, step: 32}
  width: {low: 16, high: 48, integer: true, step: 16}
  layers: {low: 1, high: 2, integer: true}
  learning_rate: {low: 3.0e-4, high: 1.0e-2, log: true}
  weight_decay: {low: 1.0e-3, high: 1.0, log: true}
  input_dropout: {low: 0.0, high: 0.3}
  pool_share: {choices: [0.0, 0.5, 0.9]}

limits:
  lookback: {low: 2, high: 256, integer: true}
  width: {low: 16, high: 2048, integer: true, step: 16}
  layers: {low: 1, high: 48, integer: true}
  state: {low: 1, high: 256, integer: true}
  head: {choices: [8, 16, 32]}
  batch: {low: 1, high: 65536, integer: true}
  learning_rate: {low: 1.0e-7, high: 10.0}
  weight_decay: {low: 0.0, high: 10.0}
  input_dropout: {low: 0.0, high: 0.9}
  mirror: {choices: [true, false]}
  pool_share: {low: 0.0, high: 1.0}

memory:
  - {bytes: 160, per: [bars]}
  - {bytes: 160, per: [batch, lookback, width, layers]}
  - {bytes: 160, per: [width, width, layers]}
