"""What task=serve needs: the server, its timetable, its child processes and its metrics."""
