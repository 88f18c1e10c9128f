name: script
command: [python, train.py, --bars, "{bars}", --out, "{dir}", --epochs, "{epochs}",
          --lr, "{lr}", --width, "{width}"]

params:
  lr: 1.0e-3
  width: 32

space:
  lr: {low: 1.0e-4, high: 1.0e-1, log: true}
  width: {low: 8, high: 128, log: true, integer: true}
