name: serve
about: Retrain on a schedule, watch over detached runs, offer metrics.
