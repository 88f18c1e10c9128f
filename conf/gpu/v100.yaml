name: v100
vram_gb: 16
