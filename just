#!/bin/sh
# Makes .venv, installs the pinned dependencies when they are missing or changed, then runs just.
set -eu
root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
venv="$root/.venv"
wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"

if [ "$(cat "$venv/installed" 2>/dev/null)" != "$wanted" ]; then
    supported='import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))'
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11} ''; do
        "$python" -c "$supported" 2>/dev/null && break
    done
    if [ -z "$python" ]; then
        echo "spotswarm needs Python 3.11, 3.12 or 3.13. Install one, or name it in PYTHON." >&2
        exit 2
    fi
    echo "Installing the pinned dependencies in $venv. This takes a few minutes, once." >&2
    "$python" -m venv "$venv" >&2
    "$venv/bin/python" -m pip install --quiet -c "$root/constraints.txt" -e "$root[dev]" >&2
    echo "$wanted" >"$venv/installed"
fi

PATH="$venv/bin:$PATH" exec "$venv/bin/just" --justfile "$root/justfile" "$@"
