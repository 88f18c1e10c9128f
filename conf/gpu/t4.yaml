name: t4
vram_gb: 16
