name: t4
vram_gb: 16
tflops: 8.1
gb_per_s: 320
