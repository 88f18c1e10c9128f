name: a5000
vram_gb: 24
tflops: 55.6
gb_per_s: 768
