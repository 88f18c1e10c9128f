name: a10g
vram_gb: 24
tflops: 35
gb_per_s: 600
