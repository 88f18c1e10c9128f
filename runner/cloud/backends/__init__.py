"""The ways to reach a machine. Each implements `cloud/backend.py`."""

from collections.abc import Sequence

from runner.cloud.backend import Backend
from runner.ledger.records import Offer


def backend_for(offers: Sequence[Offer]) -> Backend:
    """The backend that rents a launch's offers. For all of today's providers, that is SkyPilot."""
    from runner.cloud.backends.skypilot.backend import SkyPilotBackend  # it takes seconds

    return SkyPilotBackend()
