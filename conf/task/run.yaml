name: run
about: Tune a model, judge it and bring back its bundle.
