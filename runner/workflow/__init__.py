"""What happens, in which order: run, conclude, refit, promote, roll back.

Every front end calls these functions with typed jobs, and gets typed results. `runner/events.py`
says how they report progress and ask for approval.
"""
