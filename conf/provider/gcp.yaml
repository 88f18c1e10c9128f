name: gcp
gpus:
  t4: T4
  v100: V100
  a100: A100
  a100_80gb: A100-80GB
  h100: H100
  l4: L4
