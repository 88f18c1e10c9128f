"""task=serve as a process, and how it treats the processes that it starts."""

import configparser
import shlex
import signal
import subprocess
import sys
import time
import urllib.request

import psutil
import pytest
from filelock import FileLock

from runner.config.composer import Composer
from runner.console.output import Output
from runner.ledger.ledger import Ledger
from runner.renting.monitor import lock_of
from runner.serve import subprocess_job
from runner.serve.server import Server
from runner.serve.timetable import Timetable
from tests.cloud.samples import a_launch, give_key
from tests.drive import ONCE, ROOT, TOY, flip_a_bit, spotswarm, wait_for
from tests.services.programs import free_port

WEEK = 7 * 86400
SCRIPT = (sys.executable, "-P", "-m", "runner")  # as the console script finds its modules


def test_a_missed_slot_runs_once_across_a_restart_in_its_middle(bars, folder, inbox):
    port, steps = free_port(), folder / "steps"
    own = (TOY[2], bars, *ONCE, "train.steps_per_epoch=30", f"model.params.log={steps}")
    own += ("model.params.pause=0.03", "task=serve", f"serve.port={port}")
    timetable = Timetable(Composer(TOY[1]).jobs(own))
    timetable.begin_due(time.time() - 3 * WEEK)
    (folder / "secrets.py").write_text("raise SystemExit('the user has a file of this name')")

    with subprocess.Popen([*SCRIPT, *TOY[:2], *own]) as server:
        try:
            wait_for(steps.exists)
            children = psutil.Process(server.pid).children(recursive=True)
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0 and not any(child.is_running() for child in children)
    begun = timetable.unfinished()
    assert begun and not inbox.texts

    with subprocess.Popen([*SCRIPT, *TOY[:2], *own]) as server:
        try:
            wait_for(lambda: timetable.last().outcome)
            assert "already runs these jobs" in spotswarm(*TOY[:2], *own).err
            assert b"# HELP" in urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read()
            assert not any("torch" in m.path for m in psutil.Process(server.pid).memory_maps())
        finally:
            server.send_signal(signal.SIGINT)
    assert (timetable.last().due, timetable.last().outcome) == (begun.due, "done")
    assert len(steps.read_text().splitlines()) == 60  # no step was trained twice
    assert len(inbox.texts) == 1 and "1 finished, for $0.00" in inbox.texts[0]


class Errands(list):
    """In place of each errand, a process that ends at once with `code`."""

    code = 0

    def start(self, kind, jobs):
        self.append(kind)
        process = subprocess.Popen([sys.executable, "-S", "-c", f"raise SystemExit({self.code})"])
        process.wait()
        return process


@pytest.fixture
def errands(monkeypatch):
    started = Errands()
    monkeypatch.setattr(subprocess_job, "start", started.start)
    return started


@pytest.fixture
def server():
    jobs = Composer().jobs([])
    server = Server(jobs, Timetable(jobs), Output())
    server.tick(0.0)
    return server


def test_a_crash_is_told_and_not_repeated(server, errands, inbox):
    errands.code = 9
    for minutes in range(0, 600, 10):
        server.tick(WEEK + minutes * 60.0)
    assert errands == [subprocess_job.SLOT]
    assert len(inbox.texts) == 1 and "exit code 9" in inbox.texts[0]


def test_a_fault_that_may_pass_gets_eight_tries(server, errands, inbox):
    errands.code = subprocess_job.TRY_AGAIN
    for minutes in range(15):
        server.tick(WEEK + minutes * 60.0)
    assert len(errands) == 1
    for minutes in range(15, 600, 5):
        server.tick(WEEK + minutes * 60.0)
    assert (
        errands == [subprocess_job.SLOT] * 7 + [subprocess_job.LAST_TRY] and len(inbox.texts) == 1
    )


def test_it_takes_up_a_launch_once_nobody_watches_it(server, errands):
    Ledger().reserve(a_launch("swarm-0000000a", created=time.time()), 100, 0)
    with FileLock(lock_of("swarm-0000000a").lock_file):
        server.tick(100.0)
    assert not errands
    server.tick(200.0)
    server.tick(300.0)
    assert errands == ["swarm-0000000a"]


def test_results_that_could_not_come_home_are_tried_again_after_the_launch_closed(server, errands):
    launch, errands.code = a_launch("swarm-0000000a", created=time.time()), subprocess_job.TRY_AGAIN
    Ledger().reserve(launch, 100, 0)
    server.tick(100.0)
    launch.outcome, errands.code = "done", 0
    Ledger().save(launch)
    for minutes in range(5, 60, 5):
        server.tick(minutes * 60.0)
    assert errands == ["swarm-0000000a"] * 2


def test_a_damaged_timetable_is_told_once_and_launches_are_still_watched(server, errands, inbox):
    flip_a_bit(Timetable(Composer().jobs([])).folder / "timetable.json")
    Ledger().reserve(a_launch("swarm-0000000a", created=time.time()), 100, 0)
    server.tick(100.0)
    server.tick(200.0)
    assert errands == ["swarm-0000000a"]
    assert len(inbox.texts) == 1 and "timetable.json is damaged" in inbox.texts[0]


def test_it_will_not_start_a_schedule_that_nobody_approved(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    give_key(folder)
    answer = spotswarm("task=serve", "provider=runpod", "gpu=rtx4090")
    assert answer.code == 2 and "approve=true" in answer.err and "$10.00" in answer.err


def test_the_systemd_unit_runs_a_valid_command():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(ROOT / "deploy/spotswarm.service")
    program, *overrides = shlex.split(unit["Service"]["ExecStart"])
    jobs = Composer().jobs(overrides)
    assert program.endswith("/spotswarm") and len(jobs) == 4
    assert all(job.task.name == "serve" and job.approve for job in jobs)
