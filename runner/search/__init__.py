"""Choosing a model's settings: the swarm, its journal, and the trials on Ray Tune."""
