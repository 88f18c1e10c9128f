"""What a backend needs of the folder that `execution/staging.py` has made for a launch."""

import json
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from runner.cloud.machine import INBOX, ORDER
from runner.credentials import KEYS
from runner.ledger.home import home
from runner.store import cipher

SKIPPED = shutil.ignore_patterns("__pycache__", ".*")


def workspace_of(launch: str) -> Path:
    return home() / "launches" / launch


def stage_progress(folder: Path, store: str, run_ids: Sequence[str]) -> None:
    """Copy the work done so far into the folder. Without a bucket, it travels with the code."""
    for run_id in run_ids:
        shutil.rmtree(folder / INBOX / run_id, ignore_errors=True)
        if (source := Path(store, run_id)).is_dir():
            copy = partial(_copy_encrypted, run_id) if cipher.is_on() else shutil.copy2
            shutil.copytree(source, folder / INBOX / run_id, ignore=SKIPPED, copy_function=copy)


def scopes_of(folder: Path) -> list[str]:
    """All that a machine needs keys for: its runs and their bars."""
    runs = json.loads((folder / ORDER).read_bytes())["runs"]
    return sorted({name for run in runs for name in (run["id"], run["bars"])})


def require_keys(folder: Path) -> None:
    """Refuse to pay for a machine that would lack the key to its bars."""
    for name in scopes_of(folder):
        for key_id in name.split(".")[1:-1]:  # a file of bars has its key's id in its name
            if key_id not in cipher.key_ids():
                raise cipher.WrongKeyError(
                    f"This launch is encrypted under the key {key_id}, which {KEYS} lacks. Add "
                    "that key and repeat the command, or end the launch with task=cancel."
                )


def _copy_encrypted(scope: str, source: str, target: str) -> None:
    data = Path(source).read_bytes()
    Path(target).write_bytes(data if cipher.is_encrypted(data) else cipher.encrypt(data, scope))
