"""Turns typed `key=value` arguments into each job's overrides, quoted for Hydra."""

import math
import os
import re
from collections.abc import Sequence
from itertools import product
from typing import get_origin

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Quote, QuotedString, RangeSweep
from hydra.errors import HydraException

from runner.config import schema, spelling
from runner.config.spelling import Groups
from runner.errors import InputError, require
from runner.market.spec import split_list

MOST_JOBS = 1000
# A wildcard skips these: the first is too costly, and the others need further keys.
_ONLY_BY_NAME = ("mamba2_large", "sagemaker", "ssh")
_HOLD_COMMAS = ("dataset.columns", "serve.cron")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def as_typed(override: str) -> str:
    """An override from `expand`, without the quotes that it got for Hydra."""
    left, equals, value = override.partition("=")
    if _is_quoted(value):
        value = re.sub(r"\\(['\\$])", r"\1", value[1:-1])
    return left.lstrip("+") + equals + value


def require_few_jobs(count: float) -> None:
    if count > MOST_JOBS:
        raise InputError(
            f"This sweep has {count:,.0f} jobs or more, and the limit is {MOST_JOBS:,}. Narrow it, "
            "or split it over several commands. To tune settings, use a search: model.space."
        )


def expand(arguments: Sequence[str], groups: Groups, multirun: bool) -> list[list[str]]:
    """One list of overrides for each job of the sweep. If a key repeats, the last wins."""
    if any(argument.startswith("=") for argument in arguments):
        raise InputError("An equals sign has no key before it. Write key=value, with no spaces.")
    # gpu.name=t4 alone would give that name to another option's values.
    whole = [re.sub(r"^(task|model|gpu|provider|search)\.name=", r"\1=", a) for a in arguments]
    if whole and whole[0].lower() in groups["task"]:
        whole[0] = f"task={whole[0]}"
    latest = {key_of(argument): argument for argument in whole}
    axes = [_alternatives(argument, groups, multirun) for argument in latest.values()]
    require_few_jobs(math.prod(map(len, axes)))
    return [list(overrides) for overrides in product(*axes)]


def _alternatives(argument: str, groups: Groups, multirun: bool) -> list[str]:
    left, equals, value = argument.partition("=")
    key = key_of(argument)
    if re.match(r"hydra([./@]|$)", key):
        raise InputError(
            f"{key} would have no effect: Hydra only composes the config, and launches nothing. "
            "For where runs are kept, set store."
        )
    if argument.startswith("~"):
        return [argument]
    if not equals:
        raise spelling.stray_word(argument, groups)
    values = _values(key, value, groups, multirun)
    if not values:
        raise InputError(f"{argument} gives no value at all. Name at least one.")
    if len(values) > 1 and not multirun:
        raise InputError(f"{argument} gives several values. Add --multirun to run each of them.")
    if key in groups:
        names = (spelling.option(key, name.strip("'\" "), groups[key]) for name in values)
        return [f"{key}={_as_text(name)}" for name in names]
    if f"{key}.".startswith("model.space."):
        left = f"++{key}"  # any setting may be searched, and a range may gain a step
    return [f"{left}={value}" for value in values]


def _values(key: str, typed: str, groups: Groups, multirun: bool) -> list[str]:
    if key in groups and "(" not in typed:
        return typed.split(",")  # ES=F and ES1! are beyond Hydra's grammar
    if choices := schema.choices(key):
        typed = ",".join(spelling.match(key, text, choices) or text for text in typed.split(","))
    kind = schema.types().get(key)
    if kind in (str, str | None) and not _is_quoted(typed):  # a path, a symbol, an id
        whole = not multirun or key in _HOLD_COMMAS or _exists(typed)
        return [_as_text(text) for text in ([typed] if whole else typed.split(","))]
    if kind == tuple[str, ...] and not typed.startswith("${"):
        items = split_list(typed)
        is_sweep = re.fullmatch(r"\[.*] *, *\[.*]", typed)
        return [_as_list(each) for each in (map(split_list, items) if is_sweep else [items])]
    if get_origin(kind) is tuple and not typed.startswith(("[", "${")):
        typed = f"[{typed}]"
    try:
        parsed = OverridesParser.create().parse_override(f"{key}={typed}")
    except HydraException as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"Could not read {key}={typed}: {cause}.\nPut text in quotes.") from None
    if not parsed.is_sweep_override():
        return [typed]
    if isinstance(pattern := parsed.value(), Glob) and key in groups:
        options = (o for o in groups[key] if o not in _ONLY_BY_NAME or o in pattern.include)
        return pattern.filter(list(options))
    if isinstance(pattern, RangeSweep):  # before it is spelt out
        require(pattern.step != 0, key, typed, "a range with a step other than 0")
        require_few_jobs(((pattern.stop or 0) - (pattern.start or 0)) / pattern.step)
    if parsed.is_discrete_sweep() and not isinstance(pattern, Glob):
        return list(parsed.sweep_string_iterator())
    raise InputError(f"{key}={typed} is no list of values. Use a,b,c or range(start,stop).")


def _exists(path: str) -> bool:
    # Path raises on an unknown ~name, and on a name that is too long.
    return os.path.exists(os.path.expanduser(path))  # noqa: PTH110, PTH111


def _is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""


def _as_list(items: list[str]) -> str:
    """Quote each item that Hydra might take for anything but text."""
    plain = r"(?!(?i:null|true|false|inf|nan)$)[A-Za-z_][\w.]*"
    texts = (
        item if _is_quoted(item) or re.fullmatch(plain, item, re.ASCII) else quoted(item)
        for item in items
    )
    return f"[{','.join(texts)}]"


def _as_text(value: str) -> str:
    return value if value == "null" else quoted(value)


def quoted(value: str) -> str:
    """Text that Hydra will take as it is."""
    uninterpolated = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return QuotedString(uninterpolated, Quote.single).with_quotes()
