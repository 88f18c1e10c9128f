name: rtx4090
vram_gb: 24
speed: 1.0
