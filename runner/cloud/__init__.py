"""Offers, SkyPilot tasks and their supervision."""
