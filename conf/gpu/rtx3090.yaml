name: rtx3090
vram_gb: 24
tflops: 35.6
gb_per_s: 936
