name: h100
vram_gb: 80
tflops: 378
gb_per_s: 2000
