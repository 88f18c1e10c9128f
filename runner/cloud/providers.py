"""What sets the providers apart, and which of them this user has set up."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path


@dataclass(frozen=True)
class Provider:
    title: str
    cloud: str  # SkyPilot's name, which is also that of its extra
    billing_seconds: int  # an hour where we could not confirm a finer step
    keys: tuple[str, ...]  # files, of which one must exist
    sign_in: str
    sdk: str | None = None  # the module that its SkyPilot extra installs
    spot: bool = True
    several_nodes: bool = True
    refusal: str | None = None  # why we rent nothing here, even with a key

    def has_key(self) -> bool:
        return any(Path(key).expanduser().is_file() for key in self.keys) or (
            self.cloud == "aws" and "AWS_ACCESS_KEY_ID" in os.environ
        )

    def has_sdk(self) -> bool:
        return self.sdk is None or find_spec(self.sdk) is not None

    def lacks(self) -> str | None:
        """The next step in setting it up, if any. This looks at files only, so it is quick."""
        if not self.has_key():
            return self.sign_in
        return None if self.has_sdk() else f'run: pip install "skypilot[{self.cloud}]"'


PROVIDERS = {
    "runpod": Provider(
        "RunPod",
        "runpod",
        1,
        ("~/.runpod/config.toml",),
        "run: runpod config",
        "runpod",
        several_nodes=False,
    ),
    "vast": Provider(
        "Vast",
        "vast",
        3600,
        ("~/.config/vastai/vast_api_key",),
        "put your API key in ~/.config/vastai/vast_api_key",
        "vastai_sdk",
        several_nodes=False,
        refusal=(
            "Renting at Vast is switched off: SkyPilot's driver takes the first machine of any "
            "kind and price there, and that machine cannot end itself. Choose another provider."
        ),
    ),
    # Keys for an S3-compatible bucket look the same, so only the extra shows a wish to rent here.
    "aws": Provider(
        "AWS", "aws", 60, ("~/.aws/credentials", "~/.aws/config"), "run: aws configure", "awscli"
    ),
    "gcp": Provider(
        "GCP",
        "gcp",
        60,
        ("~/.config/gcloud/application_default_credentials.json",),
        "run: gcloud init && gcloud auth application-default login",
        "googleapiclient",
    ),
    "azure": Provider(
        "Azure", "azure", 60, ("~/.azure/azureProfile.json",), "run: az login", "knack"
    ),
    "lambda": Provider(
        "Lambda",
        "lambda",
        3600,
        ("~/.lambda_cloud/lambda_keys",),
        'put the line "api_key = YOUR_KEY" in ~/.lambda_cloud/lambda_keys',
        spot=False,
    ),
    "paperspace": Provider(
        "Paperspace",
        "paperspace",
        3600,
        ("~/.paperspace/config.json",),
        'put {"apiKey": "YOUR_KEY"} in ~/.paperspace/config.json',
        spot=False,
    ),
    "digitalocean": Provider(
        "DigitalOcean",
        "do",
        3600,
        ("~/.config/doctl/config.yaml", "~/Library/Application Support/doctl/config.yaml"),
        "run: doctl auth init",
        "pydo",
        spot=False,
    ),
}


def set_up() -> list[str]:
    """The providers that this user can rent from."""
    return [name for name, each in PROVIDERS.items() if not (each.refusal or each.lacks())]
