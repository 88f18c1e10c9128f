"""The user's own machine, or any that was rented by hand."""

from runner.cloud.providers.base import Provider

SSH = Provider(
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
