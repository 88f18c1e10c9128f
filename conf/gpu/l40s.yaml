name: l40s
vram_gb: 48
tflops: 183
gb_per_s: 864
