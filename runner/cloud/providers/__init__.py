"""The providers, one file each, and which of them this user has set up."""

from runner.cloud.providers.aws import AWS
from runner.cloud.providers.azure import AZURE
from runner.cloud.providers.digitalocean import DIGITALOCEAN
from runner.cloud.providers.gcp import GCP
from runner.cloud.providers.lambda_cloud import LAMBDA
from runner.cloud.providers.paperspace import PAPERSPACE
from runner.cloud.providers.runpod import RUNPOD
from runner.cloud.providers.vast import VAST

_ALL = (RUNPOD, VAST, AWS, GCP, AZURE, LAMBDA, PAPERSPACE, DIGITALOCEAN)
PROVIDERS = {provider.title.lower(): provider for provider in _ALL}  # by the name in `provider=`


def set_up() -> list[str]:
    """The providers that this user can rent from."""
    return [name for name, each in PROVIDERS.items() if not (each.refusal or each.lacks())]
