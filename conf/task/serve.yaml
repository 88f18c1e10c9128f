name: serve
about: Retrain on a schedule, take jobs by gRPC, watch over detached runs.
