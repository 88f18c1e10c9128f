jobs:
  - [model=mamba2, dataset=es, dataset.pool=jobs]
  - [model=dqn, dataset=nq]
  - [model=ppo, dataset=zn]
  - [model=tft, dataset=6e, dataset.pool=jobs]
