name: moody
command: [python, moody.py, "{dir}", "{epochs}", "{x}", "{mood}", "{note}", "{bars}"]
params: {x: 0.5, mood: calm, note: plain}
space:
  x: {low: 0.0, high: 1.0}
