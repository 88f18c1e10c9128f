name: a100_80gb
vram_gb: 80
tflops: 156
gb_per_s: 1935
