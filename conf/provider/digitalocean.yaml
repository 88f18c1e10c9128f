name: digitalocean
gpus:
  h100: H100
  h200: H200
