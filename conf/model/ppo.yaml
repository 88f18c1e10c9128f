name: ppo

params:
  width: 64
  layers: 2
  episodes: 128  # played side by side in each step
  episode_bars: 32
  batch: 1024
  passes: 2  # over each step's play
  learning_rate: 1.0e-3
  discount: 0.95
  smoothing: 0.8  # GAE's lambda
  clip: 0.2
  entropy: 0.02
  cost_warm_up: 100000  # bars played while costs rise from 0, so that it dares to trade
  mirror: true  # turn half of the episodes upside down, so that a past drift is not learnt

space:
  width: {low: 32, high: 96, integer: true, step: 32}
  learning_rate: {low: 2.0e-4, high: 5.0e-3, log: true}
  discount: {low: 0.85, high: 0.99}
  smoothing: {low: 0.5, high: 0.95}
  clip: {low: 0.1, high: 0.3}
  entropy: {low: 3.0e-3, high: 0.1, log: true}

limits:
  width: {low: 4, high: 4096, integer: true}
  layers: {low: 1, high: 16, integer: true}
  episodes: {low: 1, high: 65536, integer: true}
  episode_bars: {low: 1, high: 512, integer: true}
  batch: {low: 2, high: 1048576, integer: true}
  passes: {low: 1, high: 100, integer: true}
  learning_rate: {low: 1.0e-7, high: 10.0}
  discount: {low: 0.0, high: 1.0}
  smoothing: {low: 0.0, high: 1.0}
  clip: {low: 0.01, high: 1.0}
  entropy: {low: 0.0, high: 10.0}
  cost_warm_up: {low: 0, high: 1.0e+12, integer: true}
  mirror: {choices: [true, false]}

memory:
  - {bytes: 160, per: [bars]}
  - {bytes: 300, per: [episodes, episode_bars]}
  - {bytes: 24, per: [batch, width, layers]}
  - {bytes: 8000, per: [width, layers]}
  - {bytes: 40, per: [width, width, layers]}
