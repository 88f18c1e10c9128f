"""Reading and filling a config of nested dicts, lists and tuples, by the path to each value."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

Keys: TypeAlias = tuple[Any, ...]


def name_of(keys: Keys) -> str:
    """As Tune names a nested setting in its result tables."""
    return "/".join(map(str, keys))


def walk(config: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """The config and everything in it, each container before its contents."""
    yield keys, config
    if isinstance(config, Mapping | list | tuple):
        for key, child in config.items() if isinstance(config, Mapping) else enumerate(config):
            yield from walk(child, (*keys, key))


def replaced(config: Any, keys: Keys, value: Any) -> Any:
    """A copy with one value changed. It shares the rest, since a constant may be a dataset."""
    if not keys:
        return value
    copy: Any = dict(config) if isinstance(config, Mapping) else list(config)
    copy[keys[0]] = replaced(config[keys[0]], keys[1:], value)
    return tuple(copy) if isinstance(config, tuple) else copy
