name: a100
vram_gb: 40
speed: 0.9
