"""What a backend gives a machine: the staged folder with our code, and its settings."""

import json
import shutil
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from runner.cloud.agent.install import ALLOW_CPU, cpu_allowed
from runner.cloud.keys import bucket_secrets, run_keys
from runner.cloud.machine import INBOX, ORDER
from runner.credentials import KEYS
from runner.errors import InputError, OutageError, StoreError
from runner.ledger.home import home
from runner.ledger.records import Launch, Offer, Submission
from runner.store import cipher
from runner.store.tree import LISTING, ROOTS

SKIPPED = shutil.ignore_patterns("__pycache__", ".*")


def workspace_of(launch: str) -> Path:
    return home() / "launches" / launch


def offer_environment(offer: Offer, store: str) -> dict[str, str]:
    """What `cloud/machine.py` needs to know. `store` is as the machine sees it."""
    return ({ALLOW_CPU: "1"} if cpu_allowed() else {}) | {
        "RAY_USAGE_STATS_ENABLED": "0",
        "SPOTSWARM_STORE": store,
        "SPOTSWARM_USD_PER_HOUR": str(offer.usd_per_hour),
        "SPOTSWARM_PYTHON": "{}.{}".format(*sys.version_info),
    }


def submission_environment(launch: Launch, submission: Submission, store: str) -> dict[str, str]:
    """The variables of a machine that reports to a supervisor and has an absolute deadline."""
    return offer_environment(launch.offer_of(submission), store) | {
        "SPOTSWARM_LAUNCH": launch.name,
        "SPOTSWARM_LEG": str(submission.number),
        "SPOTSWARM_DEADLINE": str(int(submission.deadline)),
    }


def submission_secrets(launch: Launch, submission: Submission) -> dict[str, str]:
    """The keys that the submission's machines get. They also serve one that replaces another."""
    folder = workspace_of(launch.name) / "workdir"
    hours = (submission.deadline - time.time()) / 3600
    try:
        secrets = bucket_secrets(launch.store, hours, launch.name, *_runs_and_bars(folder))
    except (InputError, StoreError) as error:  # the supervisor then closes the submission
        raise OutageError(str(error)) from error
    return secrets | run_keys(scopes_of(folder))


def stage_progress(folder: Path, store: str, run_ids: Sequence[str]) -> None:
    """Copy the work done so far into the folder. Without a bucket, it travels with the code."""

    def skipped(parent: str, names: list[str]) -> set[str]:
        links = (name for name in names if Path(parent, name).is_symlink())
        checked_out = ROOTS if LISTING in names else ()  # the run's objects hold the same files
        return {*SKIPPED(parent, names), *links, *checked_out}

    for run_id in run_ids:
        shutil.rmtree(folder / INBOX / run_id, ignore_errors=True)
        if (source := Path(store, run_id)).is_dir():
            copy = partial(_copy_encrypted, run_id) if cipher.is_on() else shutil.copy2
            shutil.copytree(source, folder / INBOX / run_id, ignore=skipped, copy_function=copy)


def scopes_of(folder: Path) -> list[str]:
    """All that a machine needs keys for: its runs and their bars."""
    runs, bars = _runs_and_bars(folder)
    return runs + bars


def require_keys(folder: Path) -> None:
    """Refuse to pay for a machine that would lack the key to its bars."""
    for name in scopes_of(folder):
        for key_id in name.split(".")[1:-1]:  # a file of bars has its key's id in its name
            if key_id not in cipher.key_ids():
                raise cipher.WrongKeyError(
                    f"This launch is encrypted under the key {key_id}, which {KEYS} lacks. Add "
                    "that key and repeat the command, or end the launch with task=cancel."
                )


def _runs_and_bars(folder: Path) -> tuple[list[str], list[str]]:
    runs = json.loads((folder / ORDER).read_bytes())["runs"]
    pooled = {file for run in runs for _, file in run.get("pool", ())}
    return sorted({run["id"] for run in runs}), sorted({run["bars"] for run in runs} | pooled)


def _copy_encrypted(scope: str, source: str, target: str) -> None:
    if cipher.is_encrypted_file(Path(source)):
        shutil.copyfile(source, target)
        return
    with Path(source).open("rb") as plain, Path(target).open("wb") as sink:
        cipher.encrypt_file(plain, sink, scope)
