"""A run's refits. Each has a folder inside the run's, named after its parent and its bars."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from runner.errors import InputError
from runner.store.bundle import parent_files, read_bundle
from runner.store.files import Store, sha256
from runner.store.results import BUNDLE

_PREFIX = "refit-"


def refit_folder(run: Store, judged: Mapping[str, bytes], bars_digest: str) -> Store:
    """Where the refit of a judged bundle on some bars is, or is to be."""
    key = sha256(judged["model.json"] + bars_digest.encode())[:8]
    folder = run / f"{_PREFIX}{key}"
    # A stored refit without its parent chose its epoch by bars that it had learnt. Skip it.
    is_outdated = (files := finished_refit(folder)) and not parent_files(files)
    return run / f"{folder.name}b" if is_outdated else folder


def finished_refit(folder: Store) -> dict[str, bytes] | None:
    """The files of its bundle, if that is whole."""
    with suppress(InputError):
        return read_bundle(folder / BUNDLE)
    return None


def refits_of(run: Store) -> list[dict[str, Any]]:
    """What `describe_refit` says of each finished one, the oldest first."""
    folders = (run / name for name in run.list() if name.startswith(_PREFIX))
    found = ((folder, finished_refit(folder)) for folder in folders)
    described = (describe_refit(folder / BUNDLE, files) for folder, files in found if files)
    return sorted(described, key=lambda each: (each["last_trained_bar"], each["finished_at"]))


def describe_refit(bundle: Store, files: Mapping[str, bytes]) -> dict[str, Any]:
    facts, provenance = (json.loads(files[f"{name}.json"]) for name in ("model", "provenance"))
    return {
        "run_id": provenance["run_id"],
        "bundle": bundle.root,
        "last_trained_bar": facts["last_trained_bar"],
        "synthetic": facts["synthetic"],
        "finished_at": provenance["finished_at"],
        "checked": "agreement" in provenance and facts.get("program", {}).get("predicts", True),
        "agreement": provenance.get("agreement"),
        "fault": provenance.get("fault"),
    }
