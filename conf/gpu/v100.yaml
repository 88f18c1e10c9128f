name: v100
vram_gb: 16
speed: 0.6
