"""From `key=value` as people type it to lists of overrides that Hydra reads as they were meant."""

import re
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Quote, QuotedString
from hydra.errors import HydraException

from runner.config.schema import text_keys
from runner.errors import InputError
from runner.job import choose_from

Groups = Mapping[str, list[str]]  # each config group's options


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def expand(arguments: Sequence[str], groups: Groups, multirun: bool) -> list[list[str]]:
    """One list of overrides for each job of the sweep. Of two for one key, the later counts."""
    latest = {key_of(argument): argument for argument in arguments}
    axes = [_alternatives(argument, groups, multirun) for argument in latest.values()]
    return [list(overrides) for overrides in product(*axes)]


def _alternatives(argument: str, groups: Groups, multirun: bool) -> list[str]:
    left, equals, value = argument.partition("=")
    key = key_of(argument)
    if not equals and not argument.startswith("~"):
        raise InputError(
            f"{argument} is not of the form key=value. If it is part of a value with a space "
            "in it, put the whole key=value in quotes."
        )
    if key in text_keys() and equals and not _is_quoted(value):
        whole = not multirun or Path(value).expanduser().exists()
        return [f"{left}={_as_text(text)}" for text in ([value] if whole else value.split(","))]
    try:
        parsed = OverridesParser.create().parse_override(argument)
    except HydraException as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"Could not read {argument}: {cause}.\nPut text in quotes.") from None
    if not parsed.is_sweep_override():
        values = [value]
    elif not multirun:
        raise InputError(f"{argument} gives several values. Add --multirun to run each of them.")
    elif isinstance(pattern := parsed.value(), Glob) and key in groups:
        values = pattern.filter(groups[key])
    elif parsed.is_discrete_sweep() and not isinstance(pattern, Glob):
        values = list(parsed.sweep_string_iterator())
    else:
        raise InputError(f"{argument} is no list of values. Use a,b,c or range(start,stop).")
    if not values:
        raise InputError(f"{argument} gives no value at all. Name at least one.")
    if key in groups and equals:
        return [f"{key}={_option(key, name, groups[key])}" for name in values]
    return [f"{left}{equals}{value}" for value in values]


def _is_quoted(value: str) -> bool:
    return len(value) > 1 and value[0] == value[-1] and value[0] in "'\""


def _as_text(value: str) -> str:
    if value == "null":
        return value
    uninterpolated = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return QuotedString(uninterpolated, Quote.single).with_quotes()


def _option(group: str, typed: str, options: list[str]) -> str:
    """The option that `typed` spells: RTX-4090 is rtx4090, and ES.FUT is es."""

    def bare(name: str) -> str:
        return re.sub(r"\.(fut|yaml)$|[-_ '\"]", "", name.lower())

    for option in sorted(options, key=lambda option: option != typed):
        if bare(option) == bare(typed):
            return _as_text(option)
    hint = " For a file, use dataset.path=." if group == "dataset" and "." in typed else ""
    raise InputError(f"There is no {group}={typed}. {choose_from(typed, options)}{hint}")
