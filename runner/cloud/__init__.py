"""Renting: the supervisor and its policy, which reach machines only through a `Backend`."""
