"""A finished model of any kind, as the judge and the user see it."""
