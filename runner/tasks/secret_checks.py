"""The part of task=doctor that looks at keys, Vault and notifications. It shows no secret."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from runner import credentials
from runner.cloud.providers import PROVIDERS
from runner.serve import notify
from runner.store import cipher

_OLDEST_DAYS = 90


@dataclass(frozen=True)
class Check:
    name: str
    state: Literal["ok", "absent", "old", "broken"]  # what is absent is optional
    text: str


def secret_checks() -> Iterator[Check]:
    if key := cipher.newest_key_id():
        yield Check("encryption", "ok", f"On, under the key {key}.")
    else:
        yield Check("encryption", "absent", f"To switch it on, set {credentials.KEYS}.")
    yield _notifications()
    known = list(_files())
    if place := os.environ.get(credentials.VAULT):
        since = credentials.read_vault(history=True).since
        yield Check("vault", "ok", f"{place} holds {', '.join(sorted(since)) or 'nothing'}.")
        known += [(f"{n} in Vault", at) for n, at in since.items() if credentials.is_from_vault(n)]
    for what, written in known:
        if (days := (datetime.now(UTC) - written).days) > _OLDEST_DAYS:
            yield Check("key", "old", f"{what} has not changed for {days} days. Rotate it.")


def _notifications() -> Check:
    name, count = credentials.NOTIFY, len(credentials.listed(credentials.NOTIFY))
    if not count:
        return Check("notify", "absent", f"For messages, put apprise URLs in {name}.")
    if wrong := notify.unreadable():
        return Check("notify", "broken", f"Address {wrong[0]} of {name} is no URL of apprise's.")
    return Check("notify", "ok", f"Addresses in {name}: {count}.")


def _files() -> Iterator[tuple[str, datetime]]:
    """A key is at least as old as its file. One in the environment has no known age."""
    for provider in PROVIDERS.values():
        files = (Path(name).expanduser() for name in provider.keys)
        if file := next(filter(Path.is_file, files), None):
            yield f"{provider.title}'s {file}", datetime.fromtimestamp(file.stat().st_mtime, UTC)
