name: t4
vram_gb: 16
speed: 0.4
