"""The networks and their learning steps. They need only torch."""
