name: a100
vram_gb: 40
