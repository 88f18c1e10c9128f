"""All providers, and which of them this user has set up."""

from runner.cloud.providers.base import Provider
from runner.cloud.providers.clouds import CLOUDS
from runner.cloud.providers.runpod import RUNPOD
from runner.cloud.providers.sagemaker import SAGEMAKER
from runner.cloud.providers.vast import VAST

SSH = Provider(  # the user's own machine, or any that was rented by hand
    "SSH",
    "",
    billing_seconds=1,
    keys=(),
    sign_in="name it with provider.host=user@box",
    backend="ssh",
    owned=True,
    spot=False,
    several_nodes=False,
    images=False,
)
_ALL = (RUNPOD, VAST, *CLOUDS, SAGEMAKER, SSH)
PROVIDERS = {provider.title.lower(): provider for provider in _ALL}  # by the name in `provider=`
# A launch has one backend, so `provider=auto` chooses among those that SkyPilot reaches.
SKY_PROVIDERS = {name: each for name, each in PROVIDERS.items() if each.backend == "skypilot"}


def set_up() -> list[str]:
    """The providers that this user has a key for."""
    return [name for name, each in PROVIDERS.items() if each.keys and not each.lacks()]
