name: shadeform
gpus:
  rtx4090: RTX4090
  rtx5090: RTX5090
  l4: L4
  l40s: L40S
  a4000: A4000
  a5000: A5000
  a100: A100
  a100_80gb: A100-80GB
  h100: H100
  h200: H200
