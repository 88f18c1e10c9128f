"""From the command line to frozen jobs. The only place that knows Hydra."""
