"""Ways for a test to use the product as its user does."""

import io
import itertools
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import pytest

from runner import cli
from runner.market.sample import generate_bars
from runner.store.files import Store

ROOT = Path(__file__).parents[1]
_HOME = Path.home()  # before a test moves it
MODELS = ("mamba2", "tft", "dqn", "ppo")
TOY = ("--config-dir", str(ROOT / "tests/toy"), "model=toy")  # trains at once, and fails on demand
BRIEF = ("train.epochs=2", "train.steps_per_epoch=5", "search.threads=1")
ONCE = ("search=none", *BRIEF)
SPOTSWARM = (sys.executable, "-m", "runner")


@dataclass
class Answer:
    code: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def record(self):
        assert self.code == 0, self.err
        (only,) = self.records
        return only


def spotswarm(*args):
    """The command line, in this process."""
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        code = cli.main([str(arg) for arg in args])
    return Answer(code, out.getvalue(), err.getvalue())


def spawned(*args, command=SPOTSWARM, **options):
    """The command line, in a process of its own."""
    done = subprocess.run([*command, *args], capture_output=True, text=True, timeout=900, **options)
    return Answer(done.returncode, done.stdout, done.stderr)


def forked(*args, doom=None):
    """A process to kill. It is forked from one that has imported torch, which saves seconds.

    `doom` is (writes, seconds): SIGKILL comes that much CPU time after so many writes to the
    store. Unlike a kill from outside, that moment does not depend on the machine's load.
    """
    context = multiprocessing.get_context("forkserver")
    heavy = ("cli", "workflow.pipeline", "tasks.run", "kinds.refit")
    context.set_forkserver_preload([f"runner.{name}" for name in heavy])
    process = context.Process(target=_child, args=(args, dict(os.environ), Path.cwd(), doom))
    process.start()
    return process


def _child(args, environment, folder, doom):
    os.environ.update(environment)
    os.chdir(folder)
    if doom:
        _doom(*doom)
    sys.exit(spotswarm(*args).code)


def _doom(writes, seconds):
    write, count = Store.write, itertools.count(1)

    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    def counted(*args):
        write(*args)
        if next(count) == writes:
            signal.setitimer(signal.ITIMER_PROF, seconds) if seconds else die()

    signal.signal(signal.SIGPROF, die)
    Store.write = counted


def without_ray():
    """A patch that lays a whole search out as a single training is, which saves Ray's start."""
    from runner.search.workers import Workers

    def as_one(workers, workload, search):
        return lay_out(workers, workload, replace(search, trials=1))

    lay_out = Workers.lay_out
    return patch.object(Workers, "lay_out", as_one)


def wait_for(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def bars_file(path, count=3000, seed=0, edge=0.0):
    """Write generated bars, and return the override that names them."""
    Path(path).write_bytes(generate_bars(count, seed, edge).to_parquet())
    return f"dataset.path={path}"


def flip_a_bit(path):
    data = bytearray(Path(path).read_bytes())
    data[len(data) // 2] ^= 1
    Path(path).write_bytes(data)


def need(program, *probe):
    """The path of a program. Without it, or if `probe` fails, CI fails and others skip."""
    path = shutil.which(program)
    if not path or (probe and subprocess.run([path, *probe], capture_output=True).returncode):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} cannot run here")
    return path


def need_cargo(monkeypatch):
    """Debian's cargo is too old, so even CI skips without rustup's."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{_HOME}/.cargo/bin")
    monkeypatch.setenv("RUSTUP_HOME", os.environ.get("RUSTUP_HOME", f"{_HOME}/.rustup"))
    if not shutil.which("cargo"):
        pytest.skip("there is no cargo")
