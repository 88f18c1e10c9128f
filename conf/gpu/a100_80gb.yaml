name: a100_80gb
vram_gb: 80
speed: 0.9
