name: l4
vram_gb: 24
tflops: 60
gb_per_s: 300
