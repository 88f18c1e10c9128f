name: logs
about: Show a rented machine's log.
