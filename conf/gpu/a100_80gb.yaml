name: a100_80gb
vram_gb: 80
