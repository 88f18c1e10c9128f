"""A rented job's events, from the node's own code through the real supervisor into a record."""

import io
import os
import random
import time
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

from runner import node
from runner.cloud.agent.heartbeat import events_folder, heartbeat_folder, write_heartbeat
from runner.cloud.backend import Heartbeat
from runner.cloud.keys import run_keys
from runner.config.composer import Composer
from runner.console import background
from runner.console.launches import launch_caller
from runner.console.output import Output
from runner.console.recording import appending, recorded
from runner.console.reporter import console_caller
from runner.console.view import View
from runner.credentials import KEYS, RUN_KEYS
from runner.errors import InputError
from runner.events import (
    Detached,
    LaunchSeen,
    MachineEvent,
    Relayed,
    Reserving,
    RunStarted,
    Searching,
)
from runner.ingest.load import load_bars
from runner.ledger.ledger import Ledger
from runner.ledger.records import Event, RunShare
from runner.renting.monitor import monitor
from runner.renting.relay import Relay
from runner.runs import Run
from runner.search.journal import Trial
from runner.search.monitor import Progress
from runner.search.sizing import Packing
from runner.store import cipher
from runner.workflow.records import JobRecord
from tests.cloud.samples import SPOT, a_launch
from tests.cloud.simulated import SimulatedCloud
from tests.drive import TOY, spotswarm
from tests.ledger.samples import spent
from tests.workflow.kills import Killed


@pytest.fixture
def run(bars):
    (job,) = Composer(TOY[1]).jobs([TOY[2], bars])
    return Run.of(job, load_bars(job.dataset))


@pytest.fixture
def launch(run, folder, monkeypatch):
    runs, offer = (RunShare(run.id, "toy", 1, 1.0),), replace(SPOT, hours=0.3)
    launch = a_launch(created=time.time(), store=str(folder / "runs"), runs=runs, offers=(offer,))
    monkeypatch.setenv("SPOTSWARM_LAUNCH", launch.name)
    monkeypatch.setenv("SPOTSWARM_USD_PER_HOUR", "0.3")
    return launch


def train(run, first, last):
    """What a machine's job tells, if it resumes after one epoch and gets to another."""
    with node.reporting([run], out := Output()):
        tell = console_caller(out).on_event
        tell(RunStarted(run, 1, 1))
        for epoch in range(first + 1, last + 1):
            trials, curves = (Trial(0, run.job.model.params),), {0: (0.5,) * epoch}
            progress = Progress(trials, curves, 1, Packing(1, 0, 1, ""), "cpu")
            tell(Searching(replace(progress, log=[(0, f"{first} to {last}: line {epoch}")])))


def relayed(launch):
    with (
        redirect_stderr(io.StringIO()) as err,
        appending(record_of(launch), (told := []).append) as s,
    ):
        for fields in Relay(launch).events():
            launch_caller(Output(), s).on_event(Relayed(launch, fields))
        s.queue.drain()
        view = View(Output())
        for event in told:
            view.show(event)
    return told, err.getvalue()


def record_of(launch):
    return JobRecord.create(Composer().jobs([]), launch.name.replace("swarm", "job"))


def test_nothing_is_missed_or_seen_twice_across_preemptions_and_kills(run, launch, monkeypatch):
    rng, ledger, record = random.Random(3), Ledger(), record_of(launch)
    cloud, spans, kills = SimulatedCloud(rng, launch), {}, 0
    cloud.now, cloud.work, cloud.spot_life = time.time(), 1.0, 400
    cloud.fault, cloud.scarcity, cloud.bad_hosts = None, 0.0, 0.0

    def sleep(seconds):
        cloud.now += 5 * seconds
        cloud.tick()
        for machine in cloud.machines:
            if heartbeat := machine.heartbeat(cloud.now):
                log = f"{machine.name} is set up\n"
                beat = replace(heartbeat, log=log, log_length=len(log))
                write_heartbeat(heartbeat_folder(launch.store, launch.name), machine.name, beat)
                if machine.name not in spans:  # its checkpoint is behind what was told, or ahead
                    first = max(0, 10 * len(spans) + rng.choice((-3, 3))) * bool(spans)
                    spans[machine.name] = (first, 10 * len(spans) + 10)
                    train(run, *spans[machine.name])

    def kill():
        if rng.random() < 0.1:
            raise Killed

    def dying(event):
        kill()
        caller.on_event(event)

    monkeypatch.setattr(
        "runner.renting.monitor.time", SimpleNamespace(time=lambda: cloud.now, sleep=sleep)
    )
    monkeypatch.setattr("runner.renting.monitor.backend_for", lambda offers: cloud)
    ledger.reserve(launch, 100, 0)
    cloud.hook = kill
    watcher, seen, state = record.tail(), [], None
    while state != "closed":
        kills += 1
        with suppress(Killed), record.hold(), appending(record) as stream:
            caller = launch_caller(Output(), stream)
            doomed = replace(caller, on_event=dying) if kills % 2 else caller
            ended, state = monitor(ledger, launch.name, "finish", doomed)
        seen += next(watcher)

    def told(kind, key, **wanted):
        own = (e for e in seen if e["event"] == kind and wanted.items() <= e.items())
        return [event[key] for event in own]

    assert ended.outcome == "done" and len(spans) > 1 and kills > 3
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert told("epoch", "epoch") == list(range(1, 10 * len(spans) + 1))
    lines = [f"{a} to {b}: line {n}" for a, b in spans.values() for n in range(a + 1, b + 1)]
    assert told("log", "text", source="program") == lines
    set_up = [text for text in told("log", "text", source="machine") if "set up" in text]
    assert set_up == [f"{name} is set up" for name in spans]
    assert told("machine", "text")[1:-1] == [entry.text for entry in ledger.events(launch.name)]
    assert told("cost", "usd")[-1] == pytest.approx(ended.cost_usd, abs=1e-6) != 0
    assert "trial 0 epoch 10" in spotswarm("task=logs", f"run={launch.name}").out


def test_a_machine_encrypts_its_events_and_prints_none(run, launch, monkeypatch, capsys):
    monkeypatch.setenv(KEYS, "ab" * 32)
    with monkeypatch.context() as machine:
        machine.setenv(RUN_KEYS, run_keys([run.id])[RUN_KEYS])
        machine.delenv(KEYS)
        train(run, 0, 2)
    folder = events_folder(launch.store, launch.name)
    assert [cipher.is_encrypted(folder.read_as_stored(name)) for name in folder.list()] == [True]
    assert capsys.readouterr() == ("", "")
    assert "  0 | 0 to 2: line 2" in relayed(launch)[1]


def test_a_host_can_forge_no_result_and_cannot_drive_a_terminal(run, launch, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret := "sesame-0123456789")
    train(run, 0, 1)
    folder = events_folder(launch.store, launch.name)
    (epoch,) = (e for e in folder.read_record(*folder.list(), 1) if e["event"] == "epoch")
    folder.delete(*folder.list())
    line = {"event": "log", "source": "spotswarm", "ending": {}, "launch": "swarm-another"}
    forged = [
        {"event": "ended", "exit_code": 0, "state": "done"},
        {"event": "result", "record": {"bundle": "/etc"}},
        {"event": "cost", "usd": 0.0},
        *(epoch | wrong for wrong in ({"run_id": "rother"}, {"epochs": 0}, {"score": "none"})),
        {"event": "warning", "text": "careful", "exit_code": 7},
        line | {"text": f"\x1b[2J\x1b]0;title\x07{secret}\nRent? [y/N]"},
    ]
    batch = [each | {"seq": number, "at": 1e99} for number, each in enumerate(forged, 1)]
    folder.write_record("a-1.json", 1, [*batch, "text", None])
    folder.write_record("a-2.json", 1, {"no": "list"})
    folder.write("a-3.json", b"torn")

    told, drawn = relayed(launch)
    assert [(event["event"], event["launch"]) for event in told] == [
        ("warning", launch.name),
        ("log", launch.name),
    ]
    assert drawn == "  | Warning: careful\n  | ]0;title***\n  | Rent? [y/N]\n"
    assert not any({"exit_code", "ending"} & event.keys() for event in told)


def test_the_logs_of_a_detached_launch_bring_its_record_up_to_date(run, launch):
    Ledger().reserve(launch, 100, 0)
    with recorded([run.job], out := Output()):
        launch_caller(out).on_event(LaunchSeen(launch))
        launch_caller(out).on_event(Detached(launch, [run.id]))
    before = spotswarm("task=logs", "output=events").records

    train(run, 0, 2)
    write_heartbeat(heartbeat_folder(launch.store, launch.name), "1.json", Heartbeat(1, 0.0, 1.0))
    logs = ("task=logs", f"run={run.id}", "output=events", f"after={before[-1]['seq']}")
    news = spotswarm(*logs).records
    assert [event["seq"] for event in before + news] == list(range(1, len(before + news) + 1))
    assert [event["epoch"] for event in news if event["event"] == "epoch"] == [1, 2]
    assert before[-1]["state"] == news[-1]["state"] == "detached"
    assert spotswarm(*logs).records == news


@pytest.mark.parametrize("by", ["its job", "its launch"])
def test_a_cancel_ends_the_launch_and_the_record_and_no_other(run, launch, by, monkeypatch):
    ledger, other, record = Ledger(), a_launch("swarm-00000002"), record_of(launch)
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    monkeypatch.setattr(
        "runner.renting.monitor.backend_for", lambda _: SimulatedCloud(random.Random(0), launch)
    )
    for each in (launch, other):
        ledger.reserve(each, 100, 0)
    with appending(record) as stream:
        launch_caller(Output(), stream).on_event(
            MachineEvent(other, Event(0.0, "shutdown", "Tidied"))
        )
        launch_caller(Output(), stream).on_event(LaunchSeen(launch))
    if by == "its job":
        record.mark("cancel")
        with record.hold() as lock:
            assert background.main(record.id, os.dup(lock.fileno())) == 130
    else:
        assert spotswarm("task=cancel", f"run={launch.name}").code == 0
    assert record.state() == ledger.launch(launch.name).outcome == "cancelled"
    assert [each.name for each in ledger.open_launches()] == [other.name]


@pytest.mark.parametrize("outcome", ["failed", "cancelled", "stopped"])
def test_a_job_that_is_started_again_does_not_rent_after_such_an_end(launch, outcome, monkeypatch):
    Ledger().reserve(launch, 100, 0)
    with appending(record := record_of(launch)) as stream:
        launch_caller(Output(), stream).on_event(LaunchSeen(launch))
    Ledger().save(replace(launch, outcome=outcome))
    assert in_background(record, monkeypatch) == (3 if outcome == "stopped" else 1)
    assert record.state() == outcome.replace("stopped", "failed")


def in_background(record, monkeypatch):
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    with record.hold() as lock:
        return background.main(record.id, os.dup(lock.fileno()))


@pytest.mark.parametrize("closed_before", [False, True])
def test_a_restart_gets_no_new_budget(run, launch, closed_before, monkeypatch):
    record, budgets = JobRecord.create([replace(run.job, approve=True)]), []
    Ledger().reserve(launch, 100, 0)
    with appending(record) as stream:
        launch_caller(Output(), stream).on_event(LaunchSeen(launch))
    if closed_before:
        Ledger().save(spent(launch, 4.0, "interrupted"))

    def open_launch(ledger, runs, caller):
        budgets.append(runs[0].job.budget.run_usd)
        raise InputError("It would rent now.")

    monkeypatch.setattr("runner.workflow.run.must_rent", lambda jobs: True)
    monkeypatch.setattr("runner.renting.rental.open_launch", open_launch)
    stopped = replace(launch, outcome="stopped"), "closed"
    monkeypatch.setattr("runner.renting.rental.monitor", lambda *_: stopped)
    in_background(record, monkeypatch)
    assert budgets == [run.job.budget.run_usd - 4.0] * closed_before
    assert closed_before or "stopped at its limit" in record.last_event()["error"]


@pytest.mark.parametrize("state", ["closed", "held"])
def test_a_cancel_finds_a_launch_that_was_only_reserved(launch, state, monkeypatch):
    record, cancelled = record_of(launch), []
    with appending(record) as stream:
        for each in (a_launch("swarm-00000bad"), launch):  # the budget refuses the first
            launch_caller(Output(), stream).on_event(Reserving(each))
            assert record.facts()["launch"] == each.name
    Ledger().reserve(launch, 100, 0)
    monkeypatch.setattr(type(launch), "kept_on", "a disk")
    monkeypatch.setattr(
        "runner.workflow.fetch.monitor",
        lambda _, name, *__: cancelled.append(name) or (launch, state),
    )
    record.mark("cancel")
    in_background(record, monkeypatch)
    assert cancelled == [launch.name] and record.state() == "cancelled"
    assert ("costs rent" in record.file.read_text()) == (state == "held")


def test_a_runs_open_launch_comes_before_an_old_job_of_it(run, launch, monkeypatch):
    monkeypatch.setattr(
        "runner.renting.monitor.backend_for", lambda _: SimulatedCloud(random.Random(0), launch)
    )
    with appending(record_of(launch)) as stream:
        stream.emit("log", run_id=run.id, text="It ran here.", source="spotswarm")
        stream.end(1, "failed", "a bug")
    Ledger().reserve(launch, 100, 0)
    monkeypatch.setattr("runner.tasks.status.reconcile", lambda *_: None)  # it would be abandoned
    for task in ("status", "logs", "cancel"):
        answer = spotswarm(f"task={task}", f"run={run.id}", "output=json")
        assert answer.record["launch"] == launch.name
    assert Ledger().launch(launch.name).outcome == "cancelled"


def test_no_line_of_a_warning_or_an_error_can_pass_for_our_own(capsys):
    view, text = View(Output()), "x\nNothing of it is left."
    view.show({"event": "warning", "text": text, "origin": ["a", 1]})
    trial = {"run_id": "r", "member": False, "trial": 3, "trials": 1, "trials_ended": 1}
    ending = {"status": "failed", "objective": None, "seconds_left": None, "earlier": False}
    view.show({"event": "trial_ended", "error": text, "best_trial": None, **trial, **ending})
    forged = [line for line in capsys.readouterr().err.splitlines() if "Nothing" in line]
    assert forged == ["  | Nothing of it is left.", "  3 | Nothing of it is left."]
