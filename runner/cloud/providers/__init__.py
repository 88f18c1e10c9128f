"""The providers, one file each, and which of them this user has set up."""

from runner.cloud.providers.aws import AWS
from runner.cloud.providers.azure import AZURE
from runner.cloud.providers.digitalocean import DIGITALOCEAN
from runner.cloud.providers.gcp import GCP
from runner.cloud.providers.lambda_cloud import LAMBDA
from runner.cloud.providers.nebius import NEBIUS
from runner.cloud.providers.paperspace import PAPERSPACE
from runner.cloud.providers.runpod import RUNPOD
from runner.cloud.providers.sagemaker import SAGEMAKER
from runner.cloud.providers.shadeform import SHADEFORM
from runner.cloud.providers.ssh import SSH
from runner.cloud.providers.vast import VAST

_ALL = (
    RUNPOD,
    VAST,
    AWS,
    GCP,
    AZURE,
    LAMBDA,
    PAPERSPACE,
    DIGITALOCEAN,
    SHADEFORM,
    NEBIUS,
    SAGEMAKER,
    SSH,
)
PROVIDERS = {provider.title.lower(): provider for provider in _ALL}  # by the name in `provider=`
# A launch has one backend, so `provider=auto` chooses among those that SkyPilot reaches.
SKY_PROVIDERS = {name: each for name, each in PROVIDERS.items() if each.backend == "skypilot"}


def set_up() -> list[str]:
    """The providers that this user has a key for."""
    return [name for name, each in PROVIDERS.items() if each.keys and not each.lacks()]
