# A trial needs about 6 GB in full precision, so two fit on a card of 16 GB.
name: mamba2_large

params:
  lookback: 256  # bars in a window
  width: 512
  layers: 8
  state: 64
  head: 64  # channels in each head
  batch: 56  # windows in a step; every bar of each is learnt from
  learning_rate: 3.0e-4
  weight_decay: 0.1
  input_dropout: 0.1
  mirror: true  # turn half of the windows upside down, so that a past drift is not learnt
  bf16: true  # train in bfloat16 where the card has it
  pool_share: 0.9  # with dataset.pool: of the windows at first, and half of that from then on

space:
  learning_rate: {low: 3.0e-5, high: 2.0e-3, log: true}
  weight_decay: {low: 1.0e-2, high: 3.0, log: true}
  input_dropout: {low: 0.0, high: 0.4}
  pool_share: {choices: [0.0, 0.5, 0.9]}

limits:
  lookback: {low: 2, high: 256, integer: true}
  width: {low: 32, high: 2048, integer: true, step: 32}
  layers: {low: 1, high: 48, integer: true}
  state: {low: 1, high: 256, integer: true}
  head: {choices: [8, 16, 32, 64]}
  batch: {low: 1, high: 65536, integer: true}
  learning_rate: {low: 1.0e-7, high: 10.0}
  weight_decay: {low: 0.0, high: 10.0}
  input_dropout: {low: 0.0, high: 0.9}
  mirror: {choices: [true, false]}
  bf16: {choices: [true, false]}
  pool_share: {low: 0.0, high: 1.0}

memory:
  - {bytes: 160, per: [bars]}
  - {bytes: 104, per: [batch, lookback, width, layers]}
  - {bytes: 160, per: [width, width, layers]}
