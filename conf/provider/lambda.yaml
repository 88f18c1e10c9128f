name: lambda
gpus:
  v100: V100
  a100: A100
  a100_80gb: A100-80GB
  h100: H100
