"""The networks and their learning steps. A model of your own needs only what is exported here."""

from runner.models.base import QUANTILES, Agent, Forecaster, Inputs, Settings
from runner.models.registry import register

__all__ = ["QUANTILES", "Agent", "Forecaster", "Inputs", "Settings", "register"]
