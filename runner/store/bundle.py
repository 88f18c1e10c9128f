"""The folder that holds a finished model."""

import json
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from runner.errors import DamagedError, InputError
from runner.store.files import MANIFEST, Store, seal, sha256, to_json, unseal

T = TypeVar("T")
FORMAT = 1
WEIGHTS = "weights.safetensors"
FOLDER = "folder"  # what a program's bundle has in place of weights
PARENT = "parent"  # in a refit's bundle: the files of the judged model that it came from
ONNX = "model.onnx"
EXPORTED = (ONNX, "model.md", "vectors.json")  # what a promoted bundle gets from its export
_IN_A_RUN = re.compile(r"/(r[0-9a-f]{11})(/refit-[^/]*)?/bundle$")


def model_sha256(files: Mapping[str, bytes]) -> str:
    """The checksum of a bundle's weights, or of all the files in a program's folder."""
    if WEIGHTS in files:
        return sha256(files[WEIGHTS])
    own = {name: sha256(data) for name, data in files.items() if name.startswith(f"{FOLDER}/")}
    return sha256(to_json(own))


def parent_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    """The files of the judged model inside a refit's bundle. Empty for any other bundle."""
    prefix = f"{PARENT}/"
    return {n.removeprefix(prefix): data for n, data in files.items() if n.startswith(prefix)}


def without_export(files: Mapping[str, T]) -> dict[str, T]:
    return {name: value for name, value in files.items() if name not in EXPORTED}


def last_bar_of(bundle: Callable[[str], bytes | None]) -> str:
    """The last of the bars that a model was made from. `bundle` reads one of its files."""
    facts, provenance = (json.loads(bundle(f"{n}.json") or b"{}") for n in ("model", "provenance"))
    test = provenance.get("test") or {}  # a stored bundle may lack `last_bar`
    return str(provenance.get("last_bar") or test.get("end") or facts.get("last_tuned_bar", ""))


def write_bundle(folder: Store, files: Mapping[str, bytes]) -> None:
    seal(folder, FORMAT, files)


def read_bundle(folder: Store) -> dict[str, bytes]:
    """A bundle's files, each verified against its checksum."""
    try:
        files = unseal(folder, FORMAT)
        _require_own_run(folder, files or {})
    except DamagedError as error:
        raise DamagedError(
            f"{error} Copy the bundle again, or repeat the run's command to rebuild it."
        ) from error
    if files is None:
        raise InputError(
            f"There is no bundle at {folder.root}: it has no {MANIFEST}. "
            "Give the folder that a run printed, such as runs/<id>/bundle."
        )
    return files


def _require_own_run(folder: Store, files: Mapping[str, bytes]) -> None:
    """Refuse a bundle that names another run, since its refit would be stored there."""
    place = _IN_A_RUN.search(folder.root)
    for name in files.keys() & {"provenance.json", f"{PARENT}/provenance.json"}:
        try:
            is_own = not place or json.loads(files[name])["run_id"] == place[1]
        except (ValueError, KeyError, TypeError):
            is_own = False
        if not is_own:
            raise DamagedError(f"{folder.root} is damaged: its {name} is not that of its run.")
