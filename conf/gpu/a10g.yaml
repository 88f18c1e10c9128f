name: a10g
vram_gb: 24
