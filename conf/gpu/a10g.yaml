name: a10g
vram_gb: 24
speed: 0.65
