"""The folder that holds a finished model."""

import json
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from runner.errors import DamagedError, InputError
from runner.store.cipher import is_encrypted
from runner.store.files import MANIFEST, Store, seal, sha256, to_json, unseal
from runner.store.tree import FOLDER, LISTING, Tree

T = TypeVar("T")
FORMAT = 1
WEIGHTS = "weights.safetensors"
PARENT = "parent"  # in a refit's bundle: the files of the judged model that it came from
ONNX = "model.onnx"
EXPORTED = (ONNX, "model.md", "vectors.json")  # what a promoted bundle gets from its export
_IN_A_RUN = re.compile(r"/(r[0-9a-f]{11})(/refit-[^/]*)?/bundle(/parent)?$")


def model_sha256(files: Mapping[str, bytes]) -> str:
    """The checksum of a bundle's weights, or of all the files in a program's folder."""
    if WEIGHTS in files:
        return sha256(files[WEIGHTS])
    own = {name: sha256(data) for name, data in files.items() if name.startswith(f"{FOLDER}/")}
    return sha256(to_json(Tree.read(files[LISTING], None).files if LISTING in files else own))


def trees_in(bundle: Store, files: Mapping[str, bytes]) -> dict[str, Tree]:
    """The trees of a program's bundle, by their place in it: its own is ".", then its parent's."""
    found = _IN_A_RUN.search(bundle.root)
    run = Store(bundle.root[: found.end(1)]) if found else None
    listings = {".": files.get(LISTING), PARENT: files.get(f"{PARENT}/{LISTING}")}
    return {at: Tree.read(data, run, _at(bundle, at)) for at, data in listings.items() if data}


def _at(bundle: Store, place: str) -> Store:
    return bundle if place == "." else bundle / place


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


def write_bundle(folder: Store, files: Mapping[str, bytes], source: Store | None = None) -> None:
    """A copy of a bundle names its `source`, from which it gets the files of its trees."""
    for place, tree in trees_in(source, files).items() if source else ():
        tree.copy_to(_at(folder, place))
    seal(folder, FORMAT, files)


def read_bundle(folder: Store) -> dict[str, bytes]:
    """A bundle's files, each verified. Those of its trees are verified too, but not returned."""
    try:
        files = unseal(folder, FORMAT)
        _require_own_run(folder, files or {})
        for tree in trees_in(folder, files or {}).values():
            tree.verify()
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


def check_out(bundle: Store) -> None:
    """Make a bundle on this disk usable as it lies: decrypted, and with its trees' files.

    It comes home from a rented machine encrypted, and without hidden files and links.
    """
    files = read_bundle(bundle)
    for name in (*files, MANIFEST):
        if is_encrypted(bundle.read_as_stored(name) or b"") and (plain := bundle.read(name)):
            bundle.write(name, plain)
    for place, tree in trees_in(bundle, files).items():
        tree.copy_to(_at(bundle, place), linking=True)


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
