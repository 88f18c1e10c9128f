"""What a command or an experiment means when it changes a model's settings or their search."""

import re
from collections.abc import Sequence
from typing import Any

from runner.config.overrides import key_of

_RANGE = {"low", "high"}


def settle(model: dict[str, Any], own: Any, experiment: Any, overrides: Sequence[str]) -> None:
    """Resolve conflicts in the merged `model`, in place.

    `own` is the model's own YAML, and `experiment` is the experiment's `model` section.
    """
    params, space, limits = (_mapping(model, part) for part in ("params", "space", "limits"))
    typed_fixed, typed_searched = (_typed(part, overrides) for part in ("params", "space"))
    fixed = _mapping(experiment, "params").keys() - _mapping(experiment, "space").keys()
    # A setting that is given is not searched, unless its search is given too.
    for name in (typed_fixed | fixed) - typed_searched:
        space.pop(name, None)
    for name, dimension in list(space.items()):
        if dimension is None:
            del space[name]
        elif isinstance(dimension, dict) and dimension.get("choices") and _RANGE & dimension.keys():
            # The user gave choices for the model's range, or the reverse. The user's wins.
            before = _mapping(_mapping(own, "space"), name)
            if "choices" in before:
                del dimension["choices"]
            elif before:
                space[name] = {"choices": dimension["choices"]}
    for name, value in params.items():
        limit = _mapping(limits, name)
        whole = limit.get("integer") or any(type(c) is int for c in limit.get("choices") or ())
        if whole and isinstance(value, float) and value.is_integer():
            params[name] = int(value)
        if model.get("command") and _is_whole(searched := _mapping(space, name), value):
            searched.setdefault("integer", True)


def _is_whole(dimension: dict[str, Any], default: object) -> bool:
    """Whether a range is written in whole numbers. From 0 to 1 means the fractions between."""
    low, high, step = (dimension.get(key) for key in ("low", "high", "step"))
    if type(low) is int and type(high) is int and type(default) is int:
        return type(step) is int or (step is None and high - low > 1)
    return False


def _typed(part: str, overrides: Sequence[str]) -> set[str]:
    """The settings that the overrides name under model.params or model.space."""
    names = set()
    for override in overrides:
        key = key_of(override)
        if key == f"model.{part}":
            names |= set(re.findall(r"(\w+)\s*:", override))
        elif key.startswith(f"model.{part}."):
            names.add(key.split(".")[2])
    return names


def _mapping(parent: Any, key: str) -> dict[str, Any]:
    """The child if it is a mapping, or else an empty one. The job's checks refuse the rest."""
    child = parent.get(key) if isinstance(parent, dict) else None
    return child if isinstance(child, dict) else {}
