name: cancel
about: End a launch now; its checkpoints stay.
