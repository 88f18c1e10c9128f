name: sagemaker
gpus:
  t4: T4
  a10g: A10G
  l4: L4
  l40s: L40S
  v100: V100
  a100: A100
  h100: H100
