name: a4000
vram_gb: 16
