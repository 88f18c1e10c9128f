"""Models by key. A bundle names a key, never an import path."""

from collections.abc import Callable
from importlib import import_module
from typing import TypeVar

from runner.models.base import Agent, Forecaster, Network

BUILT_IN = ("mamba2", "tft", "dqn", "ppo")
# Larger sizes of those. A user's own model may have one of these names, and then it wins.
PRESETS = ("mamba2_large",)
_KINDS: dict[str, type[Network]] = {}
Kind = TypeVar("Kind", bound=type[Network])


def register(key: str) -> Callable[[Kind], Kind]:
    """A class decorator that makes a model known as `model=<key>`."""

    def add(kind: Kind) -> Kind:
        if not issubclass(kind, Forecaster | Agent):
            raise TypeError(f"{kind.__name__} must derive from Forecaster or Agent")
        if key in BUILT_IN and kind.__module__ != f"runner.models.{key}":
            raise ValueError(f"{key} is a built-in model, so give yours another name")
        _KINDS[key] = kind
        return kind

    return add


def find(key: str) -> type[Network] | None:
    if key in BUILT_IN or (key in PRESETS and key not in _KINDS):
        import_module(f"runner.models.{key}")
    return _KINDS.get(key)
