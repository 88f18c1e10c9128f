# `job` holds every key with its default, from the dataclasses in runner/job.py.
# The dataset comes late, because `sample` lowers the effort of a search.
defaults:
  - job
  - _self_
  - task: run
  - provider: auto
  - gpu: local
  - model: mamba2
  - search: pso
  - dataset: sample
  - experiment@_global_: null
  # Hydra launches and logs nothing here, and each of its own files would take time to load.
  - override hydra/output: null
  - override hydra/launcher: null
  - override hydra/sweeper: null
  - override hydra/help: null
  - override hydra/hydra_help: null
  - override hydra/hydra_logging: null
  - override hydra/job_logging: null
  - override hydra/env: null

# An experiment lists its jobs here, each as a list of overrides.
jobs: []
