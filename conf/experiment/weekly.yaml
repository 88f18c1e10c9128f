jobs:
  - [model=mamba2, dataset=es]
  - [model=dqn, dataset=nq]
  - [model=ppo, dataset=zn]
  - [model=tft, dataset=6e]
