"""HTML pages that open offline, drawn from the results of runs."""
