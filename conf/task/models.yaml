name: models
about: Compare finished runs, and list what is promoted.
