# Any bars, named by dataset.path. Contract terms that are not given are assumed, with a warning.
name: file
