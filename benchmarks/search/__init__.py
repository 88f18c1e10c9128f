"""The swarm against random search, a textbook swarm and Optuna, on functions with known minima."""
