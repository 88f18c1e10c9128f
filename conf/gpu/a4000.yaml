name: a4000
vram_gb: 16
tflops: 38
gb_per_s: 448
