name: status
about: Show the jobs here, the month's launches, and any forgotten machine.
