"""What runs on a rented machine, as far as it can be tried without one."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
import tomllib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from runner.cloud import machine
from runner.cloud.agent import card, guard, install
from runner.cloud.agent.guard import (
    IDLE_SECONDS,
    SILENCE_SECONDS,
    Deadlines,
    NodeState,
    leaving_time,
)
from runner.cloud.backends.skypilot import task
from runner.ledger.records import Submission
from tests.cloud.samples import SPOT, a_launch

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("deadlines", "ended", "beat", "used", "expected"),
    [
        (Deadlines(0, 5000, 90), None, None, 0, 5090),
        (Deadlines(0, 5000, 90), 100, 150, 140, 190),
        (Deadlines(0, 5000, 90), None, 1000, 0, 1000 + SILENCE_SECONDS),
        (Deadlines(9000, 5000, 90), None, None, 0, 9090),
        (Deadlines(0, 5000, IDLE_SECONDS), 100, None, 2000, 2600),
        (Deadlines(0, 5000, IDLE_SECONDS), 100, None, 9000, 5600),
    ],
)
def test_when_a_machine_ends_itself(deadlines, ended, beat, used, expected):
    assert leaving_time(deadlines, ended, beat, used) == expected


def test_another_node_stays_while_its_head_answers_and_no_longer(tmp_path, monkeypatch):
    state, clock = NodeState(tmp_path), SimpleNamespace(now=0)
    state.open(Deadlines(0, 5000, 90, head="127.0.0.1"))
    with socket.create_server(("127.0.0.1", 0)) as head:

        def sleep(seconds):
            clock.now += 100
            if clock.now > 1000:
                head.close()

        monkeypatch.setattr(guard, "_HEAD_PORT", head.getsockname()[1])
        monkeypatch.setattr(guard, "time", SimpleNamespace(time=lambda: clock.now, sleep=sleep))
        guard.watch(state)
    assert clock.now == 1000 + SILENCE_SECONDS


def test_only_a_terminal_from_sshd_counts_as_a_login():
    def sees(env):
        before, (ours, theirs) = guard._has_login(), os.openpty()
        command = ["setsid", "--ctty", "sh", "-c", "echo; read line"]
        with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, env=env) as shell:
            shell.stdout.readline()
            during = guard._has_login()
            os.write(ours, b"\n")
        os.close(ours), os.close(theirs)
        return before, during

    logged_in, with_console = sees({"PATH": os.defpath})
    assert with_console == logged_in and sees({"PATH": os.defpath, "SSH_TTY": "a"})[1]


def test_a_job_is_asked_to_stop_and_then_killed(tmp_path, capfd):
    state, ignores_sigterm = NodeState(tmp_path), ["sh", "-c", "trap '' TERM; echo up; sleep 600"]
    now = time.time()
    assert machine._within(["sleep", "600"], {}, now, now + 600, state) == -15
    is_up = lambda: "up" in state.log.read_text()  # noqa: E731
    assert machine._within(ignores_sigterm, {}, now + 600, time.time() + 2, state, is_up) == -9
    assert "up" in capfd.readouterr().out


def test_set_up_needs_nothing_but_the_standard_library():
    imports = "import runner.cloud.machine, runner.cloud.agent.guard"
    subprocess.run([sys.executable, "-S", "-c", imports], cwd=ROOT, check=True)


def test_the_dockerfile_can_import_the_list_of_packages_alone(tmp_path):
    shutil.copy(install.__file__, tmp_path)
    command = [sys.executable, "-E", "-S", "-c", "from install import PACKAGES"]
    subprocess.run(command, cwd=tmp_path, check=True)


def test_a_machine_without_a_gpu_fails_unless_a_cpu_is_allowed(monkeypatch, tmp_path, capfd):
    asked, state = [], NodeState(tmp_path)
    state.open(Deadlines(time.time(), time.time() + 3600, 90))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(machine, "install_commands", lambda card: asked.append(card) or [])
    assert machine._install(state) == 1 and not asked
    assert f"{install.UNFIT} it has no usable GPU" in capfd.readouterr().out
    monkeypatch.setenv(install.ALLOW_CPU, "1")
    assert machine._install(state) == 0 and asked == [None]


def test_overrides_are_split_but_never_expanded(monkeypatch, tmp_path, capfd):
    typed = ["store=a b 'c' \"d\"", "dataset.symbol=$(e);`f`$HOME"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OVERRIDES", f"{shlex.join(typed)} store=$(e);f")
    assert machine.job_arguments()[:5] == ["-m", "runner", *typed, "store=$(e);f"]
    monkeypatch.setenv("OVERRIDES", "store='a")
    state = NodeState(tmp_path)
    state.open(Deadlines(time.time(), time.time() + 3600, 90))
    assert machine.run(state) == 1 and state.read("ended")["outcome"] == "failed"
    assert "Check its quotes" in capfd.readouterr().out
    (tmp_path / machine.ORDER).write_text('{"main": "runner.node"}')
    assert machine.job_arguments() == ["-m", "runner.node"]


@pytest.fixture
def nvidia_smi(home, monkeypatch):
    def answers(text):
        (home / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{text}'\n")
        (home / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(home))
        monkeypatch.setattr(card, "_open_cards", lambda: None)  # test_bad_hosts.py tries that

    return answers


@pytest.mark.parametrize(
    ("cards", "build"),
    [
        ("8.9, 570.86.15\n8.9, 570.86.15\n", "auto"),
        ("7.5, 525.60.13\n", "auto"),
        ("7.0, 580.65.06\n", "cu126"),  # the driver runs CUDA 13, which has dropped the V100
    ],
)
def test_torch_suits_the_driver_and_the_card(nvidia_smi, cards, build):
    nvidia_smi(cards)
    command = install.install_commands(card.compute_capability())[-1]
    assert command[command.index("--torch-backend") + 1] == build


@pytest.mark.parametrize("cards", ["8.6, 515.65.01\n", "[N/A], 570.1\n", "No devices\n", ""])
def test_a_card_that_torch_cannot_use_fails_before_installing(nvidia_smi, cards):
    nvidia_smi(cards)
    with pytest.raises(card.CardError):
        card.compute_capability()


def test_a_machine_installs_every_dependency_that_is_not_the_clients_alone():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = {name.partition(">")[0].partition("==")[0] for name in listed}
    ours = {"alembic", "filelock", "hydra-core", "omegaconf", "skypilot[runpod,vast]", "sqlalchemy"}
    ours |= {"apprise", "argcomplete", "hvac", "prometheus-client", "psycopg2-binary"}
    ours |= {"onnx", "onnxruntime", "onnxscript", "runpod", "wakepy"}
    ours |= {"grpcio", "grpcio-health-checking", "grpcio-reflection", "pathspec", "protobuf"}
    assert names - ours == set(install.PACKAGES)


def test_a_task_has_a_deadline_and_a_price_but_no_text_in_its_commands():
    offers = (replace(SPOT, provider="aws"),)
    launch = a_launch(store="s3://b/$(rm -r x); 'y'", image="me/image:1", offers=offers)
    config = task.submission_task(launch, Submission(1, 0, 0.0, 1234.5), Path("/workdir"))

    assert config["envs"]["SPOTSWARM_DEADLINE"] == "1234"
    assert config["envs"]["SPOTSWARM_STORE"] == launch.store
    (place,) = config["resources"]["any_of"]
    assert place == {"infra": "aws/US/US-TX-3", "max_hourly_cost": pytest.approx(0.3)}
    assert config["resources"]["image_id"] == "docker:me/image:1"
    assert "file_mounts" not in config and "autostop" not in config["resources"]
    for file in (ROOT / "sky").glob("*.yaml"):
        shipped = yaml.safe_load(file.read_text())
        assert (shipped["setup"], shipped["run"]) == (config["setup"], config["run"])


def test_a_machine_waits_longer_for_a_laptop_than_for_a_controller():
    launch, submission = (
        a_launch(offers=(replace(SPOT, keeping="laptop"),)),
        Submission(1, 0, 0.0, 0.0),
    )
    assert (
        task.linger_of(launch, submission) == IDLE_SECONDS > task.linger_of(a_launch(), submission)
    )
