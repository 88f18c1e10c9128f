name: a100
vram_gb: 40
tflops: 156
gb_per_s: 1555
