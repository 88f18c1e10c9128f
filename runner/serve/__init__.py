"""The schedule, metrics and notifications."""
