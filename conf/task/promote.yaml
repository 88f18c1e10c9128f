name: promote
about: Make a model live, if the rules allow that.
