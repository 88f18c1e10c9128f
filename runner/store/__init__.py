"""Atomic, checksummed files in a folder or a bucket."""
