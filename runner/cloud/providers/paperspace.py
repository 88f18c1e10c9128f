"""Paperspace."""

from runner.cloud.providers.base import Provider

PAPERSPACE = Provider(
    "Paperspace",
    "paperspace",
    billing_seconds=3600,
    keys=("~/.paperspace/config.json",),
    sign_in='put {"apiKey": "YOUR_KEY"} in ~/.paperspace/config.json',
    spot=False,
    disk_gb=100,
)
