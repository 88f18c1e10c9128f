"""Without a bucket or a volume, a machine whose work has not come home stops with its disk."""

import fcntl
import json
import os
import sys
import time
from dataclasses import replace

import pytest
import wakepy

from runner.cloud.agent import watchdog
from runner.cloud.providers import PROVIDERS
from runner.events import Caller
from runner.ledger.ledger import Ledger
from runner.renting import monitor
from tests.cloud.renting import offers_at, rent
from tests.cloud.samples import a_launch

pytestmark = pytest.mark.usefixtures("logins")


class EndedError(Exception):
    pass


@pytest.mark.parametrize("provider", ["runpod", "vast"])
@pytest.mark.parametrize(
    ("files", "ending", "waits"),
    [
        ((), "terminated itself", False),
        (("launches",), "stopped itself", True),
        (("launches", watchdog.FETCHED), "terminated itself", False),
    ],
)
def test_the_watchdog_only_stops_a_machine_that_holds_work(
    keyed, monkeypatch, tmp_path, provider, files, ending, waits
):
    machine = rent(replace(offers_at(provider)[0], keeping="disk", kept_gb=10))
    for name in files:
        (tmp_path / name).touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    service, pauses = PROVIDERS[provider].api.self_service(), []
    terms = [0, 0, service.id_variable, service.key_variable, service.end, [service.stop]]
    monkeypatch.setattr(sys, "argv", ["", json.dumps([*terms, str(tmp_path)])])
    for name, value in keyed.machine(machine).env.items():
        monkeypatch.setenv(name, value)

    def sleep(seconds):
        if keyed.rentals()[0].end:
            raise EndedError
        pauses.append(seconds)

    monkeypatch.setattr(time, "sleep", sleep)
    with pytest.raises(EndedError):
        watchdog.main()
    assert keyed.rentals()[0].ending == ending
    assert pauses == [watchdog.READ_SECONDS] * waits  # it found the work there as it started


@pytest.mark.parametrize("provider", ["runpod", "vast"])
def test_a_stopped_machine_is_started_and_stopped_again(keyed, provider):
    api, machine = PROVIDERS[provider].api, rent(offers_at(provider)[0])
    for act, state in ((api.stop, "stopped"), (api.start, "running")) * 2:
        for _ in range(2):
            act(machine)
        assert [each.state for each in api.machines()] == [state]


def test_a_watchdog_that_was_killed_does_not_stop_a_job_that_still_runs(tmp_path, monkeypatch):
    (tmp_path / ".spotswarm").mkdir()
    (tmp_path / "launches").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    terms = [0, time.time() + 3600, "ID", "KEY", [], [], str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["", json.dumps(terms)])

    def sleep(seconds):
        raise EndedError(seconds)

    monkeypatch.setattr(time, "sleep", sleep)
    with (tmp_path / ".spotswarm/guard.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.utime(lock.name, (0, 0))
        with pytest.raises(EndedError, match=r"^1$"):  # its usual wait
            watchdog.main()


def test_this_computer_is_kept_awake_while_a_launch_is_supervised(monkeypatch):
    monkeypatch.setenv("WAKEPY_FAKE_SUCCESS", "1")  # wakepy's own switch for a computer under test
    launch, modes = a_launch(), []
    Ledger().reserve(launch, 100, 0)
    monkeypatch.setattr(
        monitor, "_supervise", lambda *_: modes.append(wakepy.current_mode().active)
    )
    monitor.monitor(Ledger(), launch.name, "finish", Caller())
    assert modes == [True] and not wakepy.global_modes()
