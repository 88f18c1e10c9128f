#!/bin/sh
# Makes .venv, installs what a run needs if that is missing or its pins have changed, then runs just.
set -eu
root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
venv="$root/.venv"
wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"

# Prints the builds of torch that can run every NVIDIA card here, the newest first.
# runner/train/unusable_card.py has the same limits.
suitable_builds() {
    case "${CUDA_VISIBLE_DEVICES-all}" in '' | -* | NoDevFiles) return 0 ;; esac
    timeout 20 nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null |
        LC_ALL=C awk -F ', ' '/^[0-9.]+, [0-9.]+/ {
            cards++
            cuda13 += ($1 + 0 >= 580 && $2 + 0 >= 7.5)
            cuda12 += ($1 + 0 >= 525 && $2 + 0 >= 5 && $2 + 0 < 10)
        }
        END {
            if (cards && cuda13 == cards) printf "cu130 "
            if (cards && cuda12 == cards) printf "cu126 "
        }'
}

# Replaces torch if it cannot run the cards and another build can. It is asked on every call,
# because the driver or the card may have changed.
match_torch_to_cards() {
    builds=$(suitable_builds)
    version=$(sed -n 's/^torch==//p' "$root/constraints.txt")
    for found in "$venv"/lib/*/site-packages/torch-"$version"+*.dist-info; do break; done
    case "$found" in
    *+cpu.dist-info) present=cpu ;;
    *+cu126.dist-info) present=cu126 ;;
    *+cu13?.dist-info | *'+*.dist-info') present=cu130 ;; # PyPI's has no suffix, and is the default
    *) return 0 ;; # the user's own choice
    esac
    case "$builds" in '' | *"$present"*) return 0 ;; esac
    build=${builds%% *}
    echo "Installing torch's $build build, which this machine's card and driver need." >&2
    # By force, because the libraries of CUDA 12 and 13 overwrite each other's files.
    "$venv/bin/python" -m pip install --quiet --force-reinstall -c "$root/constraints.txt" \
        --extra-index-url "https://download.pytorch.org/whl/$build" "torch==$version+$build" >&2 ||
        echo "That failed, so the card stays unused. The next call tries again, unless" \
            "CUDA_VISIBLE_DEVICES is set to nothing." >&2
}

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
    match_torch_to_cards
    rm -f "$venv/installed-dev" # the justfile's recipe `dev` then updates the rest
    "$venv/bin/python" -m pip install --quiet -c "$root/constraints.txt" -e "$root[tpe]" rust-just >&2
    echo "$wanted" >"$venv/installed"
else
    match_torch_to_cards
fi

PATH="$venv/bin:$PATH" exec "$venv/bin/just" --justfile "$root/justfile" "$@"
