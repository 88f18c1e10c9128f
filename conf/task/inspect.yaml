name: inspect
about: Show how the bars are read, changed and split.
