"""Finds the Python values that an own model changes as it runs.

A replay runs no Python, so a counter stands still in it. A branch that the counter would take late
in training is then never taken, not even by the eager steps that replays are compared with.
"""

import inspect
import itertools
import operator
import pickle
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType, SimpleNamespace

import numpy as np
from torch import Tensor, nn

from runner.train.own_code import MODULE_PREFIX

_CONTAINERS = (dict, OrderedDict, set, list)
_PLAIN = (int, float, str, bytes, np.generic, itertools.count)
_PICKLED = (np.ndarray, np.random.Generator, np.random.RandomState)


class PythonState:
    """Watches all that `parts` can reach: attributes, containers, and their own code's classes,
    globals and closures. Call `look` after each step."""

    def __init__(self, parts: Iterable[object]) -> None:
        self._parts = list(parts)
        self._last, self._set_up = self._values(), False
        self.changed: list[str] = []  # the names of the values

    def look(self) -> None:
        values = self._values()
        # The first step may add values, as to a cache.
        names = self._last.keys() | values.keys() if self._set_up else self._last.keys()
        self.changed += sorted(name for name in names if values.get(name) != self._last.get(name))
        self._last, self._set_up = values, True

    def _values(self) -> dict[str, object]:
        values: dict[str, object] = {}
        seen: dict[int, object] = {}  # holding each object keeps its id from being used again
        waiting = deque((type(part).__name__, part) for part in self._parts)
        while waiting:
            name, item = waiting.popleft()
            if item is None or (type(item) in _CONTAINERS and not item):
                continue  # as most attributes of a module are, so this saves time
            if (value := _value_of(item)) is not None:
                while name in values:  # as in two layers of one class
                    name += "'"
                values[name] = value
            elif id(item) not in seen:
                seen[id(item)] = item
                waiting.extend((name + suffix, inner) for suffix, inner in _contents(item))
        return values


def _value_of(item: object) -> object:
    """A comparable value for an object, or None if it only holds other objects."""
    if isinstance(item, Tensor):
        return "a tensor"  # a tape follows those, so only their number matters here
    if isinstance(item, _PLAIN):
        return repr(item)
    if isinstance(item, np.ndarray) and item.dtype.hasobject:
        return item.shape
    if isinstance(item, _PICKLED):
        return hash(pickle.dumps(item))
    if item is np or item is np.random:
        return hash(pickle.dumps(np.random.get_state()))
    if item is random:
        return random.getstate()
    if type(item) is random.Random:
        return item.getstate()
    if isinstance(item, Iterator) and not inspect.isgenerator(item) and not _is_own(item):
        return operator.length_hint(item)
    return None


def _contents(item: object) -> Iterator[tuple[str, object]]:
    """The objects that `item` holds, each with its suffix, such as `.count` or `[0]`."""
    attributes: dict[str, object] = {}
    if isinstance(item, Mapping):
        yield from ((f"[{key!r}]", inner) for key, inner in item.items())
    elif isinstance(item, list | tuple | deque | set):
        yield from ((f"[{index}]", inner) for index, inner in enumerate(item))
    elif isinstance(item, MethodType | BuiltinMethodType):
        yield "", item.__self__
    elif inspect.isgenerator(item):
        attributes |= inspect.getgeneratorlocals(item)
    if isinstance(item, nn.Module | SimpleNamespace) or _is_own(item):
        attributes |= getattr(item, "__dict__", {})
        attributes |= {name: getattr(item, name, None) for name in getattr(item, "__slots__", ())}
        yield from (("", kind) for kind in type(item).__mro__ if _is_own(kind))
    if isinstance(item, FunctionType) and _is_own(item):
        yield "", sys.modules.get(item.__module__)  # for its globals
        yield from ((" default", value) for value in item.__defaults__ or ())
        for name, cell in zip(item.__code__.co_freevars, item.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable has no value yet
                attributes[name] = cell.cell_contents
    for name, inner in attributes.items():
        if isinstance(inner, FunctionType) or not name.startswith("__"):
            yield f".{name}", inner


def _is_own(item: object) -> bool:
    """Whether it is, or comes from, one of the user's files."""
    module = item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", "")
    return str(module).startswith(MODULE_PREFIX)
