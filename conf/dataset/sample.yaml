# @package _global_
# Generated bars, for a first run. There is little in them to learn, so the search is short.
dataset:
  name: sample
search:
  trials: 6
train:
  epochs: 3
