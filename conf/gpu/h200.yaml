name: h200
vram_gb: 141
tflops: 494
gb_per_s: 4800
