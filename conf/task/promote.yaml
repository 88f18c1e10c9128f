name: promote
about: Make a model current, unless it is worse.
