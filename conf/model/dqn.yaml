name: dqn

params:
  width: 64
  layers: 2
  episodes: 128  # played side by side in each step
  episode_bars: 16
  batch: 256
  update_every: 128  # bars played for each update
  replay: 65536  # transitions remembered
  target_steps: 1  # steps between copies to the target network
  n_step: 2
  learning_rate: 1.0e-3
  discount: 0.9
  epsilon: 0.05  # the share of random actions once exploration is over
  exploration: 50000  # bars played while that share falls from 1
  cost_warm_up: 0  # bars played while costs rise from 0
  mirror: true  # turn half of the episodes upside down, so that a past drift is not learnt

space:
  width: {low: 32, high: 96, integer: true, step: 32}
  n_step: {low: 1, high: 5, integer: true}
  learning_rate: {low: 2.0e-4, high: 5.0e-3, log: true}
  discount: {low: 0.8, high: 0.99}
  epsilon: {low: 0.01, high: 0.2, log: true}

limits:
  width: {low: 4, high: 4096, integer: true}
  layers: {low: 1, high: 16, integer: true}
  episodes: {low: 1, high: 65536, integer: true}
  episode_bars: {low: 1, high: 512, integer: true}
  batch: {low: 1, high: 1048576, integer: true}
  update_every: {low: 1, high: 1048576, integer: true}
  replay: {low: 1, high: 1.0e+8, integer: true}
  target_steps: {low: 1, high: 100000, integer: true}
  n_step: {low: 1, high: 64, integer: true}
  learning_rate: {low: 1.0e-7, high: 10.0}
  discount: {low: 0.0, high: 1.0}
  epsilon: {low: 0.0, high: 1.0}
  exploration: {low: 1, high: 1.0e+12, integer: true}
  cost_warm_up: {low: 0, high: 1.0e+12, integer: true}
  mirror: {choices: [true, false]}

memory:
  - {bytes: 160, per: [bars]}
  - {bytes: 252, per: [replay]}
  - {bytes: 600, per: [episodes, episode_bars]}
  - {bytes: 24, per: [batch, width, layers]}
  - {bytes: 13000, per: [width, layers]}
  - {bytes: 24, per: [width, width, layers]}
