"""One file for each command. `cli.py` calls its `execute(jobs, out)`."""
