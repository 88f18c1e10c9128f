name: cancel
about: End a job or a launch now; its checkpoints stay.
