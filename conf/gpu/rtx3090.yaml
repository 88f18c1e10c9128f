name: rtx3090
vram_gb: 24
speed: 0.75
