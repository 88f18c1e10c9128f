name: nebius
gpus:
  l40s: L40S
  h100: H100
  h200: H200
