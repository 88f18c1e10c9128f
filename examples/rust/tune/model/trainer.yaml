name: trainer
source: ../..
setup: curl -sSf https://sh.rustup.rs | sh -s -- -y --profile minimal
build: [cargo, build, --release]
command: [target/release/trainer, "{bars_csv}", "{epochs}", "{rate}"]
score: 'val_loss=(\S+)'
outputs: [saved]
params: {rate: 0.05}
space: {rate: {low: 0.01, high: 1.0, log: true}}
