name: paperspace
gpus:
  a4000: A4000
  v100: V100
  a100: A100
  a100_80gb: A100-80GB
  h100: H100
  a5000: A5000
