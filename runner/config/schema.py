"""What Hydra needs to know about the dataclasses of a job."""

from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from typing import Any, get_type_hints

from runner.job import Job


def defaults(spec: Any = Job) -> dict[str, Any]:
    """Every key that has a default, so that none needs Hydra's `+`."""
    values = {}
    for field, kind in _typed_fields(spec):
        if is_dataclass(kind):
            values[field.name] = defaults(kind)
        elif field.default_factory is not MISSING:
            values[field.name] = field.default_factory()
        elif field.default is not MISSING:
            values[field.name] = field.default
    return values


@cache
def text_keys() -> frozenset[str]:
    """The keys whose values are text, whatever they look like: paths, symbols, ids."""
    return frozenset(_text_keys(Job))


def _text_keys(spec: Any) -> Iterator[str]:
    for field, kind in _typed_fields(spec):
        if is_dataclass(kind):
            yield from (f"{field.name}.{key}" for key in _text_keys(kind))
        elif kind in (str, str | None):
            yield field.name


def _typed_fields(spec: Any) -> Iterator[tuple[Any, Any]]:
    hints = get_type_hints(spec)
    return ((field, hints[field.name]) for field in fields(spec))
