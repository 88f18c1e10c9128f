"""Checks a program's commands, and fills their placeholders. It imports nothing heavy."""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner.errors import InputError
from runner.job import Job
from runner.space import Value
from runner.train.spec import ModelSpec

# The placeholders that stand for paths, each with its name in the scratch folder.
PATHS = {"dir": "dir", "bars": "bars.parquet", "bars_csv": "bars.csv", "positions": "positions.csv"}
SCORE = r"score: 'val_loss=(\S+)'"  # for messages
_NUMBERS = ("epochs", "seed", "train_rows")  # a setting of the same name wins
_PLACE = re.compile(r"\{\{(\w+)\}\}|\{(\w+)\}")
_SYSTEM = ("/bin", "/dev", "/etc", "/proc", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/cuda")
_TOOLCHAINS = (
    *("cargo", "rustc", "go", "julia", "node", "npm", "java", "mvn", "Rscript", "dotnet"),
    *("cmake", "conda", "poetry", "just", "zig"),
)
_RUSTUP = "curl -sSf https://sh.rustup.rs | sh -s -- -y --profile minimal"
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # how a program for macOS begins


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
        parts = Path(output).parts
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


def require_portable(job: Job, root: Path) -> None:
    """Refuse commands that could not work on another machine, before any money is spent.

    `root` is the project's. We cannot know what an image or the user's own host has.
    """
    model, file = job.model, f"{job.model.name}.yaml"
    tools = [str(each[0]) for each in (model.build, model.command, model.predict) if each]
    for tool in (tool for tool in tools if (root / tool).is_file() and not model.build):
        with (root / tool).open("rb") as program:
            if program.read(4) in _MACH_O and not (model.setup or job.provider.host):
                raise InputError(f"{tool} was built for macOS. Say in {file} how, with build.")
    if job.image or job.provider.host:
        return
    for word in named_paths(model):
        is_ours = word not in ("/", "/tmp") and not any(map(Path(word).is_relative_to, _SYSTEM))
        is_here = word.startswith("/") and os.path.exists(word)  # noqa: PTH110 (it may be long)
        if is_ours and is_here and word not in (model.setup or ""):
            raise InputError(
                f"{file} names {word}, which a rented machine will not have. Name a file from the "
                "project's root, a program by its name alone, and the bars as {bars}."
            )
    for tool in (tool for tool in tools if "/" not in tool and not model.setup):
        found = Path(shutil.which(tool) or "/")
        is_users = found.is_relative_to(Path.home()) and not found.is_relative_to(sys.prefix)
        if tool in _TOOLCHAINS or (is_users and not (tool.startswith("python") or model.packages)):
            line = _RUSTUP if tool in ("cargo", "rustc") else "COMMAND"
            raise InputError(
                f"A rented machine has no {tool}. Name an image= that has it, or install it with "
                f"this line in {file}:\nsetup: {line}"
            )
