"""Nebius. Only a service account's key will do: a machine could outlive a personal token."""

from runner.cloud.providers.base import Provider

NEBIUS = Provider(
    "Nebius",
    "nebius",
    billing_seconds=60,
    keys=("~/.nebius/credentials.json",),
    sign_in=(
        "put a service account's key in ~/.nebius/credentials.json, and your tenant's id in "
        "~/.nebius/NEBIUS_TENANT_ID.txt"
    ),
    sdk="nebius",
)
