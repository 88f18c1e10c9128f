name: status
about: Show this month's launches, and any forgotten machine.
