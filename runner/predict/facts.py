"""What the bundle of every kind of model says of it, and of a refit's descent."""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict

from runner.errors import InputError
from runner.market.bars import Bars, iso
from runner.market.dataset import Dataset
from runner.market.features import VERSION
from runner.market.formulas import WINDOW
from runner.predict.sanity import RefitCheck
from runner.result import ModelFacts
from runner.space import POOL_SHARE, Point
from runner.store.bundle import PARENT
from runner.store.files import Store, to_json

FORMAT = 2
FACTS = "model.json"


def describe(model: str, params: Point, dataset: Dataset, members: int = 1) -> ModelFacts:
    stamps, splits = dataset.features.stamps, dataset.splits
    pool = dataset.pool if params.get(POOL_SHARE) else None  # it may hold the market's early years
    facts: ModelFacts = {
        "format": FORMAT,
        "model": model,
        "params": dict(params),
        "features": {
            "version": dataset.feature_set.version,
            "names": dataset.feature_set.names,
            "own": dataset.feature_set.own,
            "window": WINDOW,
        },
        "scaler": asdict(dataset.scaler),
        "horizon": dataset.horizon,
        "multiples": dataset.multiples[-1],
        "rule": None,
        "int8": None,
        "terms": asdict(dataset.terms),
        "interval_s": dataset.features.interval_s,
        "instrument": dataset.instrument,
        "synthetic": dataset.synthetic,
        "first_trained_bar": iso(pool.features.stamps.min() if pool else stamps[0]),
        # A part's last outcomes reach up to the bar before the next part.
        "last_trained_bar": iso(stamps[splits.validation.start - 1]),
        "last_tuned_bar": iso(stamps[splits.test.start - 1]),
    }
    if dataset.target:
        facts["target"] = asdict(dataset.target)
    if dataset.hours:
        facts["trading"] = asdict(dataset.hours)
    if members > 1:
        facts["members"] = members
    return facts


def read_facts(files: Mapping[str, bytes], folder: Store) -> ModelFacts:
    facts: ModelFacts = json.loads(files[FACTS])
    if facts["format"] > FORMAT or not 1 <= facts["features"]["version"] <= VERSION:
        raise InputError(
            f"{folder.root} was made by a release of spotswarm that this one cannot follow. "
            "Use the release that made it, or train again."
        )
    return facts


def inherit(facts: ModelFacts, parent: ModelFacts, bars: Bars) -> None:
    """A refit takes its parent's rule, and the period that the rule and the settings came from."""
    last = iso(bars.stamps()[-1])
    # A rule chosen on bars that the model has learnt would trust it far too much.
    facts["rule"] = parent["rule"]
    facts.pop("significance", None)
    facts["last_trained_bar"], facts["last_tuned_bar"] = last, max(last, parent["last_tuned_bar"])
    own_first = facts.pop("first_trained_bar")
    if first := parent.get("first_trained_bar"):
        facts["first_trained_bar"] = min(first, own_first)


def refit_files(judged: Mapping[str, bytes], bars: Bars, check: RefitCheck) -> dict[str, bytes]:
    """What a refit's bundle holds besides its own model. `judged` are its parent's files."""
    provenance = json.loads(judged["provenance.json"])
    provenance |= dict.fromkeys(("verdict", "verdict_text", "test"))
    provenance |= {"refit": True, **check, "finished_at": time.time()}
    provenance |= {"bars_sha256": bars.digest(), "synthetic": bars.synthetic}
    provenance |= {"last_bar": iso(bars.stamps()[-1]), "suspects": bars.suspects}
    files = {"config.json": judged["config.json"], "provenance.json": to_json(provenance)}
    return files | {f"{PARENT}/{name}": data for name, data in judged.items()}
