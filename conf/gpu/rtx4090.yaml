name: rtx4090
vram_gb: 24
