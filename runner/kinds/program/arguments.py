"""Checks and fills the placeholders in a program's commands. It imports nothing heavy."""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from runner.errors import InputError
from runner.space import Value
from runner.train.spec import ModelSpec

# The placeholders that stand for paths, each with its name in the scratch folder.
PATHS = {"dir": "dir", "bars": "bars.parquet", "bars_csv": "bars.csv", "positions": "positions.csv"}
SCORE = r"score: 'val_loss=(\S+)'"  # for messages
_NUMBERS = ("epochs", "seed", "train_rows")  # a setting of the same name wins
_PLACE = re.compile(r"\{\{(\w+)\}\}|\{(\w+)\}")


def places(command: Sequence[Value]) -> set[str]:
    """The names of a command's placeholders."""
    return {name for word in command for _, name in _PLACE.findall(str(word)) if name}


def fill(command: Sequence[Value], values: Mapping[str, Value]) -> list[str]:
    """Fill the placeholders. Each word stays one argument, and `{{name}}` gives `{name}`."""

    def text(place: re.Match[str]) -> str:
        if place[1]:
            return f"{{{place[1]}}}"
        value = values[place[2]]
        return str(value).lower() if isinstance(value, bool) else str(value)

    return [_PLACE.sub(text, str(word)) for word in command]


def check_commands(model: ModelSpec) -> None:
    """Refuse commands that name what does not exist, or leave out what they need."""
    file, known = f"{model.name}.yaml", [*model.params, *PATHS, *_NUMBERS]
    for name in model.params.keys() & PATHS.keys():
        raise InputError(f"{file} has a setting {name}, and {{{name}}} is a path. Rename it.")
    for name in sorted(places((*model.command, *model.predict)) - {*known}):
        raise InputError(
            f"{file} has {{{name}}} in a command, and no such setting. Choose from: "
            f"{', '.join(known)}. For the braces themselves, write {{{{{name}}}}}."
        )
    for name in sorted(model.space.keys() - places(model.command)):
        raise InputError(
            f"{file} searches {name}, and its command never gets it. Add {{{name}}} to the command."
        )
    if model.predict and "positions" not in places(model.predict):
        raise InputError(f"predict in {file} must name the file to write, as {{positions}}.")
    if places(model.build):
        raise InputError(f"build in {file} serves all trials, so it can have no placeholder.")
    for output in model.outputs:
        parts = PurePath(output).parts
        if not parts or output.startswith(("/", "~")) or ".." in parts:
            raise InputError(
                f"outputs in {file} has {output}. Each trial has a copy of the project, so an "
                "output must lie inside that. Otherwise have the program write to {dir}."
            )
    try:
        groups = re.compile(model.score).groups if model.score is not None else 1
    except re.error as error:
        raise InputError(f"score in {file} is no regular expression: {error}.") from None
    if not groups:
        raise InputError(f"score in {file} needs brackets around the number, as in {SCORE}")


def named_paths(model: ModelSpec) -> list[str]:
    """The words of its commands that could be paths, also those after a flag and `=`."""
    words = (str(word) for word in (*model.build, *model.command, *model.predict))
    return [re.sub(r"^-[\w-]+=", "", word) for word in words if word and not _PLACE.search(word)]
