"""Which finished runs can be compared with each other, and in which settings they differ."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Self

from runner.ingest.symbols import root_in_name
from runner.job import Job
from runner.market.spec import known_product
from runner.result import Result
from runner.store.files import Store, sha256, to_json
from runner.train.spec import ModelSpec
from runner.wording import counted, duration
from runner.workflow.stored import settings_in

# These say how a run was executed, and leave its result as it is.
_HOW = (
    *("dataset.dir", "train.engine", "train.checkpoint_seconds"),
    *("search.parallel", "search.threads", "search.address", "search.warm_start"),
)
_OF_A_SEARCH = ("search.trials", "search.prune", "search.points")
_NOT_CODE = ("name", "params", "space", "limits", "memory", "hang_seconds")
_OF_THE_MODEL = ("model.", "train.steps_per_epoch")
_IN_THE_GROUP = ("dataset.name", "dataset.target", "dataset.horizon", "dataset.resample")


@dataclass(frozen=True)
class Described:
    """A finished run, with what its bundle says of how it was made."""

    result: Result
    bundle: str
    market: str
    subject: str  # its market, bar length, target and horizon
    group: str  # a heading that only the runs whose figures can be compared have in common
    settings: dict[str, str]  # by config key; a setting that is not set has the empty text
    differences: dict[str, str] = field(default_factory=dict)  # see `compared`

    @classmethod
    def of(cls, result: Result, bundle: Store) -> Self:
        settings = _settings(settings_in(bundle.read("config.json")))
        interval_s = json.loads(bundle.read("model.json") or b"{}").get("interval_s")
        path, instrument = settings["dataset.path"], result["instrument"]
        market = instrument or path or result["dataset"]
        if instrument and root_in_name(path) not in (None, instrument.upper()):
            market += f" from {path}"  # dataset=es reads any file as ES
        market += " (synthetic)" * result["synthetic"]
        bars = f", bars of {duration(interval_s)}" if interval_s else ""
        horizon = counted(int(settings["dataset.horizon"]), "bar")
        subject = f"{market}{bars}, {settings['dataset.target'] or 'return'} {horizon} ahead"
        if test := result["test"]:
            period = f"{_minute(test['start'])} to {_minute(test['end'])} UTC"
            tested = f"tested from {period}, on {test['bars']:,} bars"
        else:  # there is only a program's own score, which no other program shares
            trained = f"to {_minute(result['last_trained_bar'])} UTC, of {result['bars']:,} bars"
            tested = f"untested: {result['model']}, trained {trained}"
        return cls(result, bundle.root, market, subject, f"{subject}\n{tested}", settings)


def compared(results: Sequence[Result], bundles: Sequence[Store]) -> list[Described]:
    """Each run with its settings that the runs on its market do not all share, less the defaults.

    A model's own settings are held only against runs of that model. Runs that would still look
    the same are told apart by the checksum of their bars, or else of their weights.
    """
    rows = list(map(Described.of, results, bundles))
    for peers in _grouped(rows, lambda row: row.market):
        _add_differences(peers, lambda key: not key.startswith(_OF_THE_MODEL + _IN_THE_GROUP))
        for alike in _grouped(peers, lambda r: (r.result["model"], r.result["search"] == "none")):
            _add_differences(alike, lambda key: key.startswith(_OF_THE_MODEL))
    for twins in _grouped(rows, lambda r: (r.group, r.result["model"], *r.differences.items())):
        same_bars = len({row.result["bars_sha256"] for row in twins}) == 1
        for row in twins:
            if same_bars:  # the model's code or our release has changed
                row.differences["weights"] = row.result["weights_sha256"][:8]
            else:
                row.differences["bars"] = row.result["bars_sha256"][:8]
    return rows


def _grouped(
    rows: Sequence[Described], key: Callable[[Described], object]
) -> list[list[Described]]:
    """The groups of two or more rows that share a key."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return [group for group in groups.values() if len(group) > 1]


def _add_differences(peers: Sequence[Described], wanted: Callable[[str], bool]) -> None:
    shared = set.intersection(*({*row.settings.items()} for row in peers))
    for row in peers:
        usual = shared | _defaults(row.result["dataset"]).items()
        row.differences.update(sorted((k, v) for k, v in row.settings.items() - usual if wanted(k)))


def _settings(config: Mapping[str, Any]) -> dict[str, str]:
    """A bundle's config by dotted keys."""
    settings = _defaults(None) | _flat(config)
    model, is_search = config.get("model", {}), settings["search.name"] != "none"
    for name, value in model.get("params", {}).items():
        space = is_search and model.get("space", {}).get(name)
        settings[f"model.params.{name}"] = _range(space) if space else _text(value)
    # Commands and set-up lines are long, and may hold a secret that we do not know of.
    if code := {key: value for key, value in model.items() if value and key not in _NOT_CODE}:
        settings["model.code"] = sha256(to_json(code))[:8]
    left_out = _HOW if is_search else _HOW + _OF_A_SEARCH
    return {key: value for key, value in sorted(settings.items()) if key not in left_out}


@cache
def _defaults(dataset: str | None) -> dict[str, str]:
    return _flat(Job(ModelSpec("any")).to_dict()) | _flat({"dataset": known_product(dataset)})


def _flat(config: Mapping[str, Any]) -> dict[str, str]:
    parts = ("dataset", "search", "train", "trading")
    flat = {f"{part}.{key}": v for part in parts for key, v in config.get(part, {}).items()}
    if points := flat.get("search.points"):
        flat["search.points"] = sha256(to_json(points))[:8]
    return {key: _text(v) for key, v in (flat | {"seed": config.get("seed", 0)}).items()}


def _range(dimension: Mapping[str, Any]) -> str:
    ends = f"{_text(dimension['low'])}..{_text(dimension['high'])}"
    scale = ",log" * dimension["log"] + f",step:{dimension['step']}" * bool(dimension["step"])
    return _text(dimension["choices"]) or ends + scale


def _text(value: object) -> str:
    """As it would be typed."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_text, value))}]" if value else ""
    if isinstance(value, bool | float):
        return json.dumps(value).removesuffix(".0")
    return "" if value is None else str(value)


def _minute(stamp: str) -> str:
    return f"{stamp[:10]} {stamp[11:16]}"
