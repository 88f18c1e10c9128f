"""Which credentials a rented machine gets: the bucket's, and its own provider's to end itself."""

import os
from pathlib import Path

from runner.credentials import RUN_KEYS
from runner.errors import InputError
from runner.store.cipher import grant

GOOGLE_KEY = "SPOTSWARM_GOOGLE_KEY"
# SkyPilot copies every key that it finds to every machine. For these clouds a setting stops that.
WITHHELD = ("aws", "azure", "gcp", "nebius", "oci", "vast")
# For these there is no such setting, so set-up removes them before it does anything else.
_UNSTOPPABLE = {
    "runpod": ".runpod/config.toml",
    "lambda": ".lambda_cloud/lambda_keys",
    "paperspace": ".paperspace/config.json",
    "digitalocean": ".config/doctl/config.yaml",
    "cloudflare": ".cloudflare/r2.credentials",
    "huggingface": ".cache/huggingface/token",
}


def foreign_keys(home: Path, provider: str) -> list[Path]:
    files = (home / file for owner, file in _UNSTOPPABLE.items() if owner != provider)
    return [file for file in files if file.exists()]


def remove_foreign_keys(home: Path, provider: str | None) -> None:
    for file in foreign_keys(home, provider) if provider else ():
        file.resolve().unlink()  # SkyPilot links to its copies
        file.unlink(missing_ok=True)


def bucket_secrets(store: str) -> dict[str, str]:
    """The one identity that this machine uses for the store, and none of its other profiles."""
    if store.startswith("s3://"):
        return _s3_secrets()
    if store.startswith(("gs://", "gcs://")):
        default = "~/.config/gcloud/application_default_credentials.json"
        file = Path(os.environ.get("GOOGLE_APPLICATION_CREDENTIALS", default)).expanduser()
        if not file.is_file():
            raise InputError(
                f"A rented machine needs a key for {store}, and {file} is missing. "
                "Set GOOGLE_APPLICATION_CREDENTIALS to a service account's key file."
            )
        return {GOOGLE_KEY: file.read_text()}
    return {}


def run_keys(scopes: list[str]) -> dict[str, str]:
    """Keys for this work alone. A master key never leaves this machine."""
    return {RUN_KEYS: granted} if (granted := grant(scopes)) else {}


def _s3_secrets() -> dict[str, str]:
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    import boto3

    found = boto3.Session().get_credentials()
    if found is None:
        raise InputError(
            "A rented machine needs keys for the bucket, and there are none here. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    keys = found.get_frozen_credentials()
    passed = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_REGION", "AWS_DEFAULT_REGION")
    secrets = {name: os.environ.get(name) for name in passed} | {
        "AWS_ACCESS_KEY_ID": keys.access_key,
        "AWS_SECRET_ACCESS_KEY": keys.secret_key,
        "AWS_SESSION_TOKEN": keys.token,
    }
    return {name: value for name, value in secrets.items() if value}
