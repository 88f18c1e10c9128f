"""The ways to reach a machine. Each implements `cloud/backend.py`."""

from collections.abc import Sequence

from runner.cloud.backend import Backend
from runner.cloud.providers import PROVIDERS
from runner.ledger.records import Offer


def backend_for(offers: Sequence[Offer]) -> Backend:
    """The one backend that all of a launch's offers share. Each is imported only when needed."""
    match PROVIDERS[offers[0].provider].backend:
        case "ssh":
            from runner.cloud.backends.ssh import SshBackend

            return SshBackend()
        case "sagemaker":
            from runner.cloud.backends.sagemaker import SageMakerBackend

            return SageMakerBackend()
    from runner.cloud.backends.skypilot.backend import SkyPilotBackend

    return SkyPilotBackend()
