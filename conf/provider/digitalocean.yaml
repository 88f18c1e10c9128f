name: digitalocean
gpus:
  h100: H100
