"""Tab completion, by argcomplete. Hydra's own knows nothing of --config-dir or of the cursor."""

import glob
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

import argcomplete

from runner.config import schema, spelling
from runner.config.files import ConfigFiles
from runner.errors import InputError

_ZSH_SET_UP = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }\n"


def script(request: Sequence[str]) -> str:
    """The answer to `install=SHELL`."""
    for shell, set_up in {"bash": "", "zsh": _ZSH_SET_UP, "fish": ""}.items():
        if list(request) == [f"install={shell}"]:
            return set_up + argcomplete.shellcode(["spotswarm"], shell=shell)
    raise InputError(
        'To set up completion: eval "$(spotswarm -sc install=bash)", the same with zsh, or '
        "spotswarm -sc install=fish | source"
    )


class Finder(argcomplete.CompletionFinder):
    """Called with the parser, it answers the shell and exits."""

    def collect_completions(
        self, active_parsers: list[ArgumentParser], parsed_args: Namespace, cword_prefix: str
    ) -> list[str]:
        # argcomplete itself would offer no override after an option.
        *before, _ = os.environ["COMP_LINE"][: int(os.environ["COMP_POINT"])].split(" ")[1:]
        if cword_prefix.startswith("-") or {*before[-1:]} & {"-c", "--cfg", "-cd", "--config-dir"}:
            return super().collect_completions(active_parsers, parsed_args, cword_prefix)
        found = _candidates(cword_prefix, before, ConfigFiles(parsed_args.config_dir))
        return [candidate for candidate in found if candidate.startswith(cword_prefix)]


def _candidates(word: str, before: Sequence[str], files: ConfigFiles) -> list[str]:
    """Tasks and keys or, after an equals sign, the key's choices or else files."""
    key, equals, value = word.partition("=")
    if not equals:
        chosen = {}
        for group, _, typed in (text.partition("=") for text in before):
            if name := spelling.match(group, typed.partition(",")[0], files.groups.get(group, ())):
                chosen[group] = f"{group}='{name}'"
        tasks = files.groups["task"] if word and not before else ()
        return [*tasks, *(f"{known}=" for known in files.keys(list(chosen.values())))]
    if choices := files.groups.get(key) or schema.choices(key):
        done = word.removesuffix(value.rpartition(",")[2])  # in a sweep, the earlier values too
        return [done + choice for choice in choices]
    start = value.rpartition("/")[2]
    paths = Path(value.removesuffix(start)).expanduser().glob(f"{glob.escape(start)}*")
    return [word.removesuffix(start) + path.name + "/" * path.is_dir() for path in paths]
