name: fetch
about: Bring the results of a launch home.
