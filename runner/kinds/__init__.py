"""The kinds of model, behind the one interface in `base.py`. This file says which a model is."""

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from runner import credentials
from runner.kinds.base import Kind
from runner.kinds.network.kind import Networks
from runner.kinds.program.kind import Programs
from runner.kinds.trees.kind import Trees
from runner.store.bundle import WEIGHTS, read_bundle
from runner.store.files import Store
from runner.store.promotions import find_bundle
from runner.train.spec import ModelSpec

if TYPE_CHECKING:
    from runner.predict.predictor import Predictor

KINDS: dict[str, Kind[Any, Any]] = {"network": Networks(), "program": Programs(), "trees": Trees()}


def kind_of(model: ModelSpec) -> Kind[Any, "Predictor"]:
    return KINDS["program" if model.command else "trees" if model.is_trees else "network"]


def kind_in(bundle: Mapping[str, bytes]) -> Kind[Any, "Predictor"]:
    """The kind of model that a bundle's files hold."""
    if "trees" in json.loads(bundle.get("model.json", "{}")):
        return KINDS["trees"]
    return KINDS["program" if WEIGHTS not in bundle and "provenance.json" in bundle else "network"]


def load(path: str | os.PathLike[str], *, store: str | os.PathLike[str] = "runs") -> "Predictor":
    """Verify a bundle and load it on the CPU.

    `path` is its folder or bucket URI, or else a promoted name or a run's id in `store`.
    """
    credentials.load()
    folder = find_bundle(os.fspath(path), Store.at(store))
    files = read_bundle(folder)
    return kind_in(files).load(files, folder, Store.at(store))
