name: clean
about: Remove old runs from the store. It asks first.
