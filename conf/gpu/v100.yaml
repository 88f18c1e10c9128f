name: v100
vram_gb: 16
tflops: 14
gb_per_s: 900
