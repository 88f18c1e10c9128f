name: drift
build: [cc, -O2, -o, drift, drift.c, -lm]
command: [./drift, train, "{dir}", "{bars_csv}", "{train_rows}", "{epochs}", "{rate}", "{half_life}"]
predict: [./drift, predict, "{dir}", "{bars_csv}", "{positions}", "{half_life}"]

params:
  rate: 1.0e-4
  half_life: 20

space:
  rate: {low: 1.0e-6, high: 1.0e-2, log: true}
  half_life: {low: 2, high: 200, log: true, integer: true}
