"""Machines that SkyPilot rents, as a managed job or as a plain cluster."""
