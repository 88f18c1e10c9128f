name: logs
about: Show a job's log, or follow its events.
