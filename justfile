# Run these through ./just, which installs what they need and puts .venv on the path.

set positional-arguments
set quiet

[private]
default:
    just --justfile {{ quote(justfile()) }} --list --unsorted

# Install what a run needs.
setup:
    spotswarm --version

# Install the tools for tests, lint and benchmarks. Their recipes do this when first used.
dev:
    [ -e .venv/installed-dev ] || { \
        echo "Installing the development tools in $PWD/.venv, once." >&2 && \
        python -m pip install --quiet -c constraints.txt -e '.[dev]' >&2 && \
        touch .venv/installed-dev; }

# Run spotswarm: ./just run model=mamba2 gpu=rtx4090
[no-cd]
[no-exit-message]
run *args:
    exec python -m runner "$@"

# The tests that need no root, no account and no market data.
test *args: dev
    python -m pytest --numprocesses 2 --dist loadfile "$@"

# Whole rentals, through SkyPilot and the rehearsal cloud. Needs root.
test-cloud *args: dev
    python -m tests.rehearsal "$@"

# PostgreSQL, Prometheus, Vault and a mail server, each real and on loopback. Installs them as root.
test-services *args: dev
    python -m tests.services "$@"

# CUDA's host code, on a mock runtime that needs no card. For another torch: ./just test-cuda 2.11.0
test-cuda *args: dev
    python -m tests.cuda "$@"

# Inject faults into real runs of each model, and count those that lose work.
chaos *args: dev
    python -m tests.chaos "$@"

# Style, types and the direction of imports.
lint: dev
    ruff check .
    ruff format --check .
    mypy
    lint-imports --no-logo

# Run benchmarks/NAME. Its last line is one JSON object of what it measured.
bench name *args: dev
    name=$1; shift; exec python -m "benchmarks.$name" "$@"

# Check both engines on this machine's GPU against the CPU, and measure them.
gpu-check *args:
    python -m benchmarks.gpu_check "$@"

# Write the versions in .venv to constraints.txt.
pin: dev
    { head -n 1 constraints.txt; pip freeze --exclude-editable | sed 's/+.*//'; } >constraints.new
    mv constraints.new constraints.txt
