name: program
build: [sh, -c, "echo 7 > built"]
command: [sh, train.sh, "{dir}", "{epochs}", "{size}"]
score: 'loss=(\S+)'
outputs: [saved]
params: {size: 50}
space: {size: {low: 1, high: 99}}
