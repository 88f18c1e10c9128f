"""spotswarm: train and tune trading models on the cheapest spot GPU that fits."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from runner.version import __version__ as __version__

if TYPE_CHECKING:
    from runner.data.load import read_bars
    from runner.predict.predictor import load
    from runner.search.searcher import SwarmSearch

__all__ = ["SwarmSearch", "load", "read_bars"]

# Each of these takes up to seconds to import, so it waits until it is used.
_HOMES = {
    "SwarmSearch": "runner.search.searcher",
    "load": "runner.predict.predictor",
    "read_bars": "runner.data.load",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'runner' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
