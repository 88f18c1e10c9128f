"""Matches loosely spelt options, and suggests corrections for wrong options and keys."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from runner.errors import InputError
from runner.ingest.symbols import parse_symbol, symbol_in_name
from runner.job import choose_from

Groups = Mapping[str, Sequence[str]]  # each config group's options

_ALIKE = 0.8
_NO_PART_OF_THE_NAME = {"gpu": "nvidia|geforce|tesla|rtx", "provider": r"\.ai$|\.io$|labs$"}


def match(key: str, typed: str, options: Sequence[str]) -> str | None:
    """The option that `typed` spells: "RTX 4090" is rtx4090, and /ES is es."""

    def bare(name: str) -> str:
        name = re.sub(r"\.yaml$|[-_ ]", "", name.lower())
        return re.sub(_NO_PART_OF_THE_NAME.get(key, ""), "", name)

    if typed in options:
        return typed
    spellings = [bare(typed)]
    if key == "dataset" and not (symbol := parse_symbol(typed)).month and not symbol.spread:
        spellings.append(bare(symbol.root))
    return next((o for spelling in spellings for o in options if bare(o) == spelling), None)


def option(group: str, typed: str, options: Sequence[str]) -> str:
    """The option that `typed` means, or an error that suggests one."""
    if found := match(group, typed, options):
        return found
    fix = choose_from(typed, options)
    # MES is no misspelling of ES, and neither is an RTX 5090 of a 4090.
    numbers = {"".join(re.findall(r"\d", name)) for name in options}
    other_card = group == "gpu" and "".join(re.findall(r"\d", typed)) not in numbers
    if other_card or (group == "dataset" and symbol_in_name(typed)):
        fix = f"Choose from: {', '.join(options)}."
    if group == "model":
        fix += f" For your own, give --config-dir the folder that holds model/{typed}.yaml."
    if group == "dataset":
        symbol = parse_symbol(typed)
        if symbol.month and symbol.root.lower() in options:
            fix = f"For one contract, use dataset={symbol.root.lower()} dataset.symbol={typed}."
        else:
            fix += " For a file of any other bars, use dataset.path= and dataset.point_value=."
    raise InputError(f"There is no {group}={typed}. {fix}")


def no_such_key(key: str, known: Sequence[str]) -> InputError:
    guess = closest_key(key, known)
    fix = f"Did you mean {guess}? " if guess else ""
    section = (guess or key).rpartition(".")[0]
    beside = [name.rpartition(".")[2] for name in known if name.rpartition(".")[0] == section]
    others = f"{section} has: {', '.join(beside)}."
    fix += others if section and beside else "See --cfg job for all."
    return InputError(f"There is no config key {key}. {fix}")


def closest_key(key: str, known: Sequence[str]) -> str | None:
    """Find the key most likely meant, even if its section is missing (epochs) or wrong."""
    key = key.lower().replace("-", "_")
    parts = key.split(".")
    for start in range(len(parts)):
        ending = "." + ".".join(parts[start:])
        if ends := [name for name in known if f".{name}".endswith(ending)]:
            return get_close_matches(key, ends, n=1, cutoff=0)[0]
    # Only the last word counts: a shared section would make dataset.target look like dataset.start.
    words = {name.rpartition(".")[2] for name in known}
    close = get_close_matches(parts[-1], words, n=1, cutoff=_ALIKE)
    return closest_key(".".join([*parts[:-1], *close]), known) if close else None


def stray_word(word: str, groups: Groups) -> InputError:
    """The error for an argument without an equals sign."""
    spelt = [f"{g}={found}" for g, options in groups.items() if (found := match(g, word, options))]
    spelt += [
        f"task={task}" for task in get_close_matches(word.lower(), groups["task"], n=1, cutoff=0.7)
    ]
    if spelt:
        fix = f"Did you mean {spelt[0]}?"
    else:
        fix = (
            f"Name what it is, as in dataset.path={word} or run={word}. If it is part of a value "
            "with a space in it, put the whole key=value in quotes."
        )
    return InputError(f"{word} is not of the form key=value. {fix}")


def stray_flag(flag: str, following: str | None, known: Sequence[str]) -> InputError:
    """The error for a flag such as --model tft, which should be model=tft."""
    name, equals, value = flag.lstrip("-").partition("=")
    if not equals:
        has_value = following and not following.startswith("-") and "=" not in following
        value = following if following and has_value else "true"
    key = closest_key(name, known)
    fix = f"Write {key}={value}, with no dashes." if key else "See --help for the options."
    return InputError(f"There is no option {flag.partition('=')[0]}. {fix}")
