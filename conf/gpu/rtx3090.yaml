name: rtx3090
vram_gb: 24
