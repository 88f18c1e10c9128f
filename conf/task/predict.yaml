name: predict
about: Apply a bundle to bars.
