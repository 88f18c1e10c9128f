"""spotswarm: train and tune trading models on the cheapest spot GPU that fits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from runner.version import __version__ as __version__

if TYPE_CHECKING:
    from runner.api import RunResult, TrialResult, export, run, sweep
    from runner.ingest.frames import read_bars
    from runner.kinds import load
    from runner.predict.predictor import Predictor
    from runner.search.on_ray.searcher import SwarmSearch

__all__ = [
    "Predictor",
    "RunResult",
    "SwarmSearch",
    "TrialResult",
    "export",
    "load",
    "read_bars",
    "run",
    "sweep",
]

# Each of these takes up to seconds to import, so it waits until it is used.
_HOMES = {
    **dict.fromkeys(("RunResult", "TrialResult", "export", "run", "sweep"), "runner.api"),
    "Predictor": "runner.predict.predictor",
    "load": "runner.kinds",
    "SwarmSearch": "runner.search.on_ray.searcher",
    "read_bars": "runner.ingest.frames",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'runner' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
