name: fetch
about: Bring the results of a launch home, and conclude its jobs.
