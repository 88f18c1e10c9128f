"""Checks and fills the placeholders in a program's commands. It imports nothing heavy."""

import re
from collections.abc import Mapping, Sequence

from runner.errors import InputError
from runner.space import Value
from runner.train.spec import ModelSpec

# The placeholders that stand for paths, each with its name in the scratch folder.
PATHS = {"dir": "dir", "bars": "bars.parquet", "bars_csv": "bars.csv", "positions": "positions.csv"}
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
