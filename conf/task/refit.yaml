name: refit
about: Train a model's settings on all bars; not judged.
