name: plan
about: Rank the offers for a job; rents nothing.
