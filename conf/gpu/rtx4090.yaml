name: rtx4090
vram_gb: 24
tflops: 82.6
gb_per_s: 1008
