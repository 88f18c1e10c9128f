name: h100
vram_gb: 80
