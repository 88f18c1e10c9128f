name: gru

params:
  lookback: 32
  batch: 32
  learning_rate: 5.0e-3
  mirror: true
  width: 32
  dropout: 0.1

space:
  width: {low: 16, high: 64, integer: true}
  learning_rate: {low: 1.0e-3, high: 2.0e-2, log: true}

limits:
  width: {low: 1, high: 1024, integer: true}
  dropout: {low: 0.0, high: 0.9}

memory:
  - {bytes: 160, per: [bars]}
  - {bytes: 80, per: [batch, lookback, width]}
