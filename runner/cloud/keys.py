"""The keys to the store that a rented machine gets. The user's own are never among them.

A key is minted for the launch where the service can do that, and is otherwise the one that the user
has set aside for machines. Either kind is tried against the bucket before it leaves.
"""

import hmac
import json
import math
import os
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from runner.cloud.agent.guard import IDLE_SECONDS
from runner.credentials import MACHINE_KEY, MACHINE_ROLE, RUN_KEYS
from runner.errors import InputError, StoreError
from runner.store.backends import is_bucket, open_bucket
from runner.store.bucket import Bucket, Refused
from runner.store.cipher import grant
from runner.store.files import Store
from runner.store.minting import ShortLived, mint, own_key
from runner.store.promotions import PROMOTED
from runner.store.s3 import S3Key, s3_endpoint, s3_region, to_variables

SEE_DOCS = 'See "Keys for machines" in docs/operating.md.'
_SPARE_SECONDS = IDLE_SECONDS + 300  # a machine's heartbeat goes on after its deadline
_NO_LAUNCH = "probe"


def bucket_secrets(
    store: str,
    hours: float = 0.0,
    launch: str = _NO_LAUNCH,
    runs: Sequence[str] = (),
    bars: Sequence[str] = (),
) -> dict[str, str]:
    """The variables with which a machine can work in the store for `hours`. A folder needs none.

    Called without a launch, this checks that a machine could be given a key.
    """
    if not is_bucket(store):
        return {}
    root = Store.at(store)
    heartbeats = root / "launches" / launch
    try:
        if not _is_s3(store):
            raise Refused("Google's narrowed tokens last for only an hour")
        folders = [heartbeats.root, *((root / run).root for run in runs)]
        files = [(root / "bars" / name).root for name in bars]
        keys = mint(launch, folders, files, hours * 3600 + _SPARE_SECONDS)
        _require_confined(root, heartbeats, keys[0], minted=True)
    except OSError as error:
        # An outage is no reason to send a key that opens more.
        if not (os.environ.get(MACHINE_KEY) and isinstance(error, Refused)):
            raise _no_key(root, error) from error
        require_key_set_aside(store, launch)
        return bucket_settings(store) | {MACHINE_KEY: os.environ[MACHINE_KEY]}
    return bucket_settings(store) | to_variables(keys)


def bucket_settings(store: str) -> dict[str, str]:
    """The variables that say where an S3 bucket is. They hold no secret."""
    found = {"AWS_ENDPOINT_URL": s3_endpoint(), "AWS_DEFAULT_REGION": s3_region()}
    return {name: value for name, value in found.items() if value and _is_s3(store)}


def require_key_set_aside(store: str, launch: str = _NO_LAUNCH) -> None:
    """Refuse unless the user has set a key aside for machines, and it is fit for them."""
    root, text = Store.at(store), os.environ.get(MACHINE_KEY, "").strip()
    try:
        key = _s3_key(text) if _is_s3(store) else _service_account(text)
        _require_confined(root, root / "launches" / launch, key, minted=False)
    except OSError as error:
        raise (InputError if isinstance(error, Refused) else StoreError)(
            f"{MACHINE_KEY} must hold a key to {root.root} that is set aside for rented machines, "
            f"but {str(error).rstrip('.')}. {SEE_DOCS}"
        ) from error


def run_keys(scopes: list[str]) -> dict[str, str]:
    """Encryption keys for this work alone. A master key never leaves this computer."""
    return {RUN_KEYS: granted} if (granted := grant(scopes)) else {}


def cluster_token(environment: Mapping[str, str]) -> str:
    """The token of a job's Ray cluster. Each node derives it from the bucket's key."""
    key = environment.get("AWS_SECRET_ACCESS_KEY")
    file = environment.get("GOOGLE_APPLICATION_CREDENTIALS")
    if not key and not file:
        raise InputError("Several nodes need a bucket, and its key among the task's secrets.")
    secret = key.encode() if key else Path(str(file)).read_bytes()
    job = environment.get("SKYPILOT_TASK_ID", "")
    return hmac.digest(secret, f"spotswarm ray {job}".encode(), "sha256").hex()


def _is_s3(store: str) -> bool:
    return store.startswith("s3://")


def _no_key(root: Store, error: OSError) -> InputError | StoreError:
    fix = f"Set a key aside for machines in {MACHINE_KEY}"
    if isinstance(error, ShortLived):
        hours = math.floor((error.seconds - _SPARE_SECONDS) / 36) / 100
        fix += f", or shorten the launch with budget.hours={hours:g}" * (hours > 0)
    elif _is_s3(root.root):
        fix += f", allow your user sts:GetFederationToken, or name a role in {MACHINE_ROLE}"
    return (InputError if isinstance(error, Refused) else StoreError)(
        f"A rented machine never gets your own key, and none could be minted for {root.root}: "
        f"{str(error).rstrip('.')}. {fix}. {SEE_DOCS}"
    )


def _s3_key(text: str) -> S3Key:
    key_id, _, secret = text.partition(":")
    if not secret or re.search(r"""[\s"'{]""", text):
        form = "it is not of the form ACCESS_KEY_ID:SECRET, without spaces or quotes"
        raise Refused(form if text else "it is not set")
    if key_id == own_key().id:
        raise Refused("it is your own key")
    return S3Key(key_id, secret)


def _service_account(text: str) -> str:
    from runner.store.gcs import own_account  # Google's client is slow to import

    try:
        account = json.loads(text)["client_email"]
    except (ValueError, KeyError, TypeError):
        wrong = "it is not the text of a service account's key file" if text else "it is not set"
        raise Refused(wrong) from None
    if account == own_account():
        raise Refused("it is a key of the account that you use yourself")
    return text


def _require_confined(root: Store, folder: Store, key: S3Key | str, *, minted: bool) -> None:
    """Refuse a key that cannot work in `folder`, or that opens what it should not.

    The key is tried, since a server may accept a policy and not enforce it.
    """
    name = f".probe-{secrets.token_hex(4)}"
    owner, _ = open_bucket(root.root)
    machine, prefix = open_bucket(root.root, key)
    own, other, promotion = (
        f"{prefix}/{path}".removeprefix("/")
        for path in (f"launches/{folder.name}/{name}", name, f"{PROMOTED}/{name}")
    )
    try:
        _require_working(machine, f"{own}/file")
        # Some servers check a path against the policy first, and resolve its dots afterwards.
        _is_allowed(machine.write, f"{own}/../../../{PROMOTED}/{name}", b"")
        if (
            owner.read(promotion) is not None
            or _is_allowed(machine.write, promotion, b"")
            or _is_allowed(machine.remove, promotion)
        ):
            raise Refused(f"the server lets that key change {PROMOTED}/")
        if minted:
            owner.write(other, b"")
            if _is_allowed(machine.read, other):
                raise Refused("the server lets that key read other runs")
    finally:
        for path in (own, other, promotion):
            with suppress(OSError):
                owner.delete(path)


def _require_working(machine: Bucket, path: str) -> None:
    try:
        machine.write(path, b"")
        machine.names(path.rpartition("/")[0])
        machine.read(path)
        machine.remove(path)
    except Refused as error:
        raise Refused(f"that key cannot write, list, read and delete its files: {error}") from error


def _is_allowed(action: Callable[..., object], *arguments: object) -> bool:
    with suppress(Refused):
        action(*arguments)
        return True
    return False
