"""The front door of `cloud/`: it takes runs, and plans, stages and supervises their launch."""
