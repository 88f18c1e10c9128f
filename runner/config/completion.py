"""Tab completion. Hydra's own knows nothing of --config-dir or of where the cursor is."""

import os
import shlex
from collections.abc import Sequence
from itertools import pairwise

from runner.config import schema, spelling
from runner.config.files import ConfigFiles
from runner.errors import InputError

# Each script asks us about the line up to the cursor. With no answer, it completes file names.
_SCRIPTS = {
    "bash": r"""
_spotswarm() {
    local line=${COMP_LINE:0:COMP_POINT} word
    local typed=${line##* }
    COMPREPLY=()
    while read -r word; do
        [[ $word == *[=.] ]] && compopt -o nospace
        # Bash replaces only $2, which is what follows an equals sign.
        COMPREPLY+=("${word:${#typed}-${#2}}")
    done < <(COMP_LINE=$line "$1" -sc query 2>/dev/null)
}
complete -o default -F _spotswarm spotswarm""",
    "zsh": r"""
_spotswarm() {
    local line="${words[1,CURRENT-1]} $PREFIX"
    local -a found=(${(f)"$(COMP_LINE=$line $words[1] -sc query 2>/dev/null)"})
    if (( $#found )); then
        compadd -Q -S '' -- ${(M)found:#*[=.]}
        compadd -Q -- ${found:#*[=.]}
    else
        compset -P 1 '*='
        _files
    fi
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i }
compdef _spotswarm spotswarm""",
    "fish": r"""
function __spotswarm
    set -lx COMP_LINE (commandline -cp)
    set -l program (commandline -cpo)[1]
    set -l found ($program -sc query 2>/dev/null)
    set -q found[1]; or set found (complete -C "__spotswarm_files "(commandline -ct))
    printf '%s\n' $found
end
complete -c spotswarm -f -a '(__spotswarm)'""",
}
_FOLDER = ("--config-dir", "-cd")


def answer(request: Sequence[str], flags: Sequence[str]) -> str:
    """Answer `install=SHELL` with a script, and that script's `query` with the candidates."""
    if list(request) == ["query"]:
        return "\n".join(candidates(os.environ.get("COMP_LINE", ""), flags))
    for shell, script in _SCRIPTS.items():
        if list(request) == [f"install={shell}"]:
            return script.strip()
    raise InputError(
        'To set up completion: eval "$(spotswarm -sc install=bash)", the same with zsh, or '
        "spotswarm -sc install=fish | source"
    )


def candidates(line: str, flags: Sequence[str]) -> list[str]:
    """The words that the last one of the line could become."""
    head, _, word = line.rpartition(" ")
    try:
        before = [part for text in shlex.split(head)[1:] for part in _flag_and_value(text)]
    except ValueError:  # within quotes, so most likely a path
        return []
    last = before[-1] if before else None
    if last in _FOLDER:
        return []
    if word.startswith("-"):
        found = list(flags)
    elif last in ("--cfg", "-c"):
        found = ["job"]
    else:
        folders = [after for flag, after in pairwise(before) if flag in _FOLDER]
        files = ConfigFiles(folders[-1] if folders else None)
        found = _values(word, files) if "=" in word else _keys(word, before, files)
    return sorted({candidate for candidate in found if candidate.startswith(word)})


def _flag_and_value(text: str) -> list[str]:
    return text.split("=", 1) if text.startswith("-") else [text]


def _values(word: str, files: ConfigFiles) -> list[str]:
    key = word.partition("=")[0]
    done = word[: max(word.rfind(","), len(key)) + 1]  # in a sweep, the earlier values too
    return [done + value for value in files.groups.get(key) or schema.choices(key)]


def _keys(word: str, before: Sequence[str], files: ConfigFiles) -> list[str]:
    """Complete keys one level at a time: `model.`, then `model.params.`, then a setting."""
    chosen = {}
    for group, _, typed in (text.partition("=") for text in before):
        if name := spelling.match(group, typed.partition(",")[0], files.groups.get(group, ())):
            chosen[group] = f"{group}='{name}'"
    found = list(files.groups["task"]) if word and not before else []
    for key in files.keys(list(chosen.values())):
        dot = key.find(".", len(word))
        found.append(f"{key}=" if dot < 0 else key[: dot + 1])
    return found
