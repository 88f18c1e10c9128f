"""Signals, a user's own files, and machines that are in a bad way."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from runner.market.sample import generate_bars
from tests.drive import BRIEF, ONCE, SPOTSWARM, TOY, need, spawned, spotswarm, wait_for

SLOW = ("model.params.pause=0.02", "model.params.log=steps", "train.steps_per_epoch=10000")
SWARM = ("search.trials=2", "search.parallel=2")


@pytest.mark.parametrize(
    ("number", "search"), [(signal.SIGTERM, SWARM), (signal.SIGHUP, ("search=none",))]
)
def test_a_signal_to_the_whole_group_saves_every_trial(number, search, bars):
    command = [*SPOTSWARM, *TOY, bars, *SLOW, *search]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    log = Path("steps")
    wait_for(lambda: log.exists() and len(set(log.read_text().splitlines())) == len(search))
    os.killpg(process.pid, number)
    said = process.communicate(timeout=300)[1]
    assert process.returncode == 130 and "memory" not in said.partition("Lower is")[2]
    assert len(list(Path("runs").glob("*/trials/*/checkpoints/*/manifest.json"))) == len(search)


def test_a_closed_terminal_saves_the_work(bars):
    ours, theirs = pty.openpty()
    command = [need("setsid"), "--ctty", *SPOTSWARM, *TOY, bars, *SLOW, "search=none"]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    wait_for(Path("steps").exists)
    os.close(ours)
    assert process.wait(300) == 130
    assert list(Path("runs").glob("*/trials/*/checkpoints/*/manifest.json"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("step", ["runner.study.load_bars", "runner.workflow.pipeline.score"])
def test_a_signal_stops_reading_and_judging_at_once(step, number, bars):
    def signalled(*args):
        signal.raise_signal(number)
        pytest.fail("It went on.")

    command = (*TOY, *ONCE, bars, "output=json")
    with patch(step, signalled):
        assert spotswarm(*command).code == 130
    assert spotswarm(*command).record["resumed"] == step.endswith("score")


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ((str(Path(sys.executable).with_name("spotswarm")),), ("runner", "statistics", "torch")),
        (SPOTSWARM, ("statistics", "secrets", "yaml")),
    ],
)
def test_a_users_files_hide_no_module(command, names, bars):
    for name in names:
        Path(f"{name}.py").write_text("raise SystemExit('the user\\'s own script ran')\n")
    answer = spawned(*TOY, bars, *BRIEF, *SWARM, "output=json", command=command)
    assert [trial["status"] for trial in answer.record["trials"]] == ["done", "done"]


def test_a_worker_that_dies_shows_its_last_lines(bars):
    trials = "search.points=[{trouble:dies_loudly}]"
    answer = spawned(*TOY, bars, *BRIEF, *SWARM, trials, "output=json")
    assert "the driver is too old" in answer.record["trials"][0]["error"]
    assert "the driver is too old" in answer.err


@pytest.mark.parametrize("search", [SWARM, ("search=none", "-m", "dataset.fee_usd=1,2")])
def test_a_full_temporary_folder_is_explained(search, bars, folder):
    unshare = need("unshare", "--map-root-user", "--mount", "true")
    full = 'mount -t tmpfs -o size=8k none /var/tmp && TMPDIR=/var/tmp exec "$@"'
    command = (unshare, "--map-root-user", "--mount", "sh", "-c", full, "sh", *SPOTSWARM)
    answer = spawned(*TOY, bars, *BRIEF, *search, command=command)
    assert answer.code == 1 and "temporary folder" in answer.err and "Traceback" not in answer.err


def test_an_ascii_terminal_gets_every_table(folder):
    name = os.fsdecode(b"caf\xe9.parquet")
    Path(name).write_bytes(generate_bars(3000).to_parquet())
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    for words in (
        (*TOY, *ONCE, "dataset.path=caf*", "store=r\u00fcns"),
        ("models", "store=r\u00fcns"),
    ):
        answer = spawned(*words, env=ascii_only)
        assert answer.code == 0 and "edge" in answer.out, answer.err


@pytest.mark.parametrize(
    ("typed", "guess"),
    [
        ("dataset.label", None),
        ("dataset.weight", None),
        ("search.method", None),
        ("train.epoch", "train.epochs"),
        ("dataset.timezoen", "dataset.timezone"),
    ],
)
def test_only_a_likely_key_is_suggested(typed, guess):
    said = spotswarm(f"{typed}=1").err
    assert f"Did you mean {guess}?" in said if guess else "Did you mean" not in said


def test_scores_have_their_units(bars):
    forecaster, agent = (spotswarm(*model, bars, *ONCE).err for model in (TOY, ["model=dqn"]))
    assert "pinball loss, in basis points" in forecaster and " bp; " in forecaster
    assert "profit after costs" in agent and "$" in agent.partition("done:")[2].partition(";")[0]
