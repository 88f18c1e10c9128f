name: vast
gpus:
  rtx4090: RTX4090
  rtx3090: RTX3090
  v100: V100
  a100: A100
  h100: H100
