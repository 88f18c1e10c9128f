"""Shadeform, which resells the machines of Hyperstack and other clouds."""

from runner.cloud.providers.base import Provider

SHADEFORM = Provider(
    "Shadeform",
    "shadeform",
    billing_seconds=3600,
    keys=("~/.shadeform/api_key",),
    sign_in="put your API key in ~/.shadeform/api_key",
    plain_refusal="SkyPilot's own driver for Shadeform fails whenever it is asked for a status.",
    spot=False,
    several_nodes=False,
    images=False,
    price_filter=False,  # it matches instances by name, whatever their region's price
)
