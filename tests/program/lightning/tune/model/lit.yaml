name: lit
source: ../..
command: [python, train.py, --data, "{bars}", --rate, "{rate}", --epochs, "{epochs}", --bar, "{bar}"]
score: 'val_loss[=:] ?(\S+)'
outputs: [checkpoints, lightning_logs]
params: {rate: 0.001, bar: tqdm}
space: {rate: {low: 1.0e-4, high: 3.0e-3, log: true}}
