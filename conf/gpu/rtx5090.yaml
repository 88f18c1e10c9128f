name: rtx5090
vram_gb: 32
tflops: 104.8
gb_per_s: 1792
