"""Vast.ai, a marketplace of other people's machines."""

from runner.cloud.providers.base import Provider

VAST = Provider(
    "Vast",
    "vast",
    billing_seconds=3600,
    keys=("~/.config/vastai/vast_api_key",),
    sign_in="put your API key in ~/.config/vastai/vast_api_key",
    sdk="vastai_sdk",
    refusal=(
        "Renting at Vast is switched off: SkyPilot's driver takes the first machine of any "
        "kind and price there, and that machine cannot end itself. Choose another provider."
    ),
    several_nodes=False,
    price_filter=False,  # the catalog lists some prices as zero
    # It pauses a machine that is outbid, and may restart it with nothing running but the bill.
    on_restart=lambda command: {"vast": {"create_instance_kwargs": {"onstart_cmd": command}}},
)
