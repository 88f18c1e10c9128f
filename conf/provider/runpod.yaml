name: runpod
gpus:
  rtx4090: RTX4090
  rtx3090: RTX3090
  a4000: RTXA4000
  a100_80gb: A100-80GB
  h100: H100
