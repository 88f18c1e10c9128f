"""Offers, how long and how dear a job would be on each, and the plan that ranks them."""
