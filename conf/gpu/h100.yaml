name: h100
vram_gb: 80
speed: 1.2
