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

# An experiment lists its jobs here, each as a list of overrides.
jobs: []
