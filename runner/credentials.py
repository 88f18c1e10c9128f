"""Secrets come from the environment or from HashiCorp Vault, and stay out of all that we write."""

import getpass
import os
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from runner.errors import InputError, SpotswarmError

VAULT = "SPOTSWARM_VAULT"  # <mount>/<path> of a secret in a key-value engine of version 2
KEYS = "SPOTSWARM_KEYS"
TOKEN = "SPOTSWARM_TOKEN"  # of the gRPC service
RUN_KEYS = "SPOTSWARM_RUN_KEYS"  # what a rented machine gets in their place
MACHINE_KEY = "SPOTSWARM_MACHINE_KEY"  # a key to the bucket that is set aside for rented machines
MACHINE_ROLE = "SPOTSWARM_MACHINE_ROLE"  # the ARN of the role from which their keys are minted
BUCKET_KEY = "SPOTSWARM_BUCKET_KEY_"  # and a number: a machine's further minted keys
LEDGER_URL = "SPOTSWARM_LEDGER_URL"
NOTIFY = "SPOTSWARM_NOTIFY"
MLFLOW = ("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD")
_AWS_SECRETS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_OURS = (KEYS, NOTIFY, TOKEN)
_FROM_VAULT = (*_OURS, MACHINE_KEY, LEDGER_URL, "AWS_ACCESS_KEY_ID", *_AWS_SECRETS, *MLFLOW)
_SECRET = (*_OURS, RUN_KEYS, *_AWS_SECRETS, "VAULT_TOKEN", "RUNPOD_API_KEY", "PGPASSWORD")
_SHORTEST = 8  # a shorter text would be found in ordinary words
_PASSWORD = re.compile(r"(://[^/\s:@]*:)(?!\d+/)\S+(?=@)|([?&]password=)[^&\s]+")
_VAULT_SECONDS = 10

_borrowed: set[str] = set()  # the variables that we set from Vault


class VaultDownError(SpotswarmError):
    """Vault did not answer, or is sealed."""


@dataclass(frozen=True)
class Kept:
    """Our secrets in Vault."""

    values: dict[str, str]
    since: dict[str, datetime]  # when each got its value, as far back as Vault keeps versions


def load() -> None:
    """Put what Vault has into the environment, where libraries look. What the user set wins."""
    if not os.environ.get(VAULT):
        return
    values = read_vault().values
    for name in _borrowed:
        os.environ.pop(name, None)
    _borrowed.clear()
    _borrowed.update(name for name in values if not os.environ.get(name))
    os.environ.update({name: values[name] for name in _borrowed})


def own_environment() -> dict[str, str]:
    """The environment as the user gave it, for a child that asks Vault for itself."""
    return {name: value for name, value in os.environ.items() if name not in _borrowed}


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


def is_from_vault(name: str) -> bool:
    return name in _borrowed


def listed(name: str) -> list[str]:
    """A variable that holds several values, with white space between them."""
    return os.environ.get(name, "").split()


def redact(text: str) -> str:
    """`text` without any secret that we know of, and without the password of any URL."""
    for value in sorted(_values(), key=len, reverse=True):
        text = text.replace(value, "***")
    return _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", text)


def holds_secret(text: str) -> bool:
    """Whether `text` has one of the secrets that this process knows."""
    return any(value in text for value in _values())


def refuse_secrets(config: object, key: str = "") -> None:
    """Refuse a config that holds a secret, since configs are saved, shown and sent out."""
    if isinstance(config, dict | list | tuple):
        for name, value in config.items() if isinstance(config, dict) else enumerate(config):
            refuse_secrets(value, f"{key}.{name}" if key else str(name))
    elif isinstance(config, str) and redact(config) != config:
        raise InputError(
            f"{key} holds a secret, and a config is saved with its run. Take it out: secrets come "
            "from the environment, such as AWS_SECRET_ACCESS_KEY, or from Vault."
        )


def read_vault(*, history: bool = False) -> Kept:
    """Our secrets in Vault; with `history`, also when each last changed."""
    import hvac
    from hvac.exceptions import Forbidden, InvalidPath, VaultError

    place, address = os.environ[VAULT], os.environ.get("VAULT_ADDR")
    mount, _, path = place.strip("/").partition("/")
    if not address or not path:
        raise InputError(
            f"To use Vault, set VAULT_ADDR, and {VAULT} to a secret such as secret/spotswarm."
        )
    engine = hvac.Client(address, timeout=_VAULT_SECONDS).secrets.kv.v2

    def version(number: int | None) -> Any:
        return engine.read_secret_version(path, number, mount, raise_on_deleted_version=True)

    try:
        newest = version(None)["data"]
    except (VaultError, OSError, ValueError, TypeError) as error:
        raise (InputError if isinstance(error, Forbidden | InvalidPath) else VaultDownError)(
            f"Could not read {place} from Vault at {address} ({type(error).__name__}). Check that "
            "Vault is up and unsealed, that the secret exists, and that VAULT_TOKEN may read it."
        ) from None
    if unknown := sorted(newest["data"].keys() - {*_FROM_VAULT}):
        # A misspelt SPOTSWARM_KEYS would otherwise switch encryption off without a word.
        raise InputError(
            f"{place} in Vault has the field {unknown[0]}, which we do not know. "
            f"Its fields can be: {', '.join(_FROM_VAULT)}."
        )
    since: dict[str, datetime] = {}
    same, each = set(newest["data"]), newest
    while same:
        written = datetime.fromisoformat(each["metadata"]["created_time"])
        since |= dict.fromkeys(same, written)
        if not history or each["metadata"]["version"] == 1:
            break
        try:
            each = version(each["metadata"]["version"] - 1)["data"]
        except (VaultError, OSError):
            break
        same = {name for name in same if each["data"].get(name) == newest["data"][name]}
    return Kept({name: str(value) for name, value in newest["data"].items()}, since)


def _values() -> set[str]:
    values = {value for name in (*_SECRET, *MLFLOW) for value in listed(name)}
    values |= {text for name, text in os.environ.items() if name.startswith(BUCKET_KEY)}
    # An S3 key is "id:secret". Google's is JSON, of which only the PEM lines are secret.
    aside = os.environ.get(MACHINE_KEY, "").strip()
    if aside.startswith("{"):
        values.update(re.findall(r"(?<=\\n)[\w+/=]{40,}", aside))
    else:
        values.add(aside.partition(":")[2])
    return {value for value in values if len(value) >= _SHORTEST}
