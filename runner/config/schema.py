"""What the command line needs to know about the dataclasses of a job."""

from collections.abc import Iterator
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from typing import Any, Literal, get_args, get_origin, get_type_hints

from runner.job import Job
from runner.market.spec import CHOICES

# We fill these fields in, so they are no config keys.
FILLED_IN_MODEL = ("defaults", "modules", "files_folder", "files_sha256", "is_staged")
_FILLED_IN = ("origin", *FILLED_IN_MODEL)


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
def types() -> dict[str, Any]:
    """Each dotted key with its type."""
    return dict(_keys(Job))


def choices(key: str) -> tuple[str, ...]:
    """The values of a key that has a fixed set of them; empty for any other key."""
    kind = types().get(key)
    if kind is bool:
        return ("true", "false")
    if get_origin(kind) is Literal:
        return get_args(kind)
    section, _, name = key.partition(".")
    return CHOICES.get(name, ()) if section == "dataset" else ()


def _keys(spec: Any) -> Iterator[tuple[str, Any]]:
    for field, kind in _typed_fields(spec):
        if is_dataclass(kind):
            yield from ((f"{field.name}.{key}", inner) for key, inner in _keys(kind))
        else:
            yield field.name, kind


def _typed_fields(spec: Any) -> Iterator[tuple[Field[Any], Any]]:
    hints = get_type_hints(spec)
    return ((field, hints[field.name]) for field in fields(spec) if field.name not in _FILLED_IN)
