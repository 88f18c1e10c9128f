"""Microsoft Azure."""

from runner.cloud.providers.base import Provider

AZURE = Provider(
    "Azure", "azure", 60, keys=("~/.azure/azureProfile.json",), sign_in="run: az login", sdk="knack"
)
