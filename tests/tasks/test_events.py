"""Events, and the verbs of a job on this machine. tests/cloud/test_relay.py has a rented one's."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import pytest

import spotswarm as library
from runner import cli
from runner.config.composer import Composer
from runner.console import background, stream
from runner.console.output import Output
from runner.console.recording import appending
from runner.console.view import View
from runner.credentials import KEYS
from runner.errors import OutageError
from runner.store import cipher
from runner.store.files import Store
from runner.tasks import cancel
from runner.workflow.records import JobRecord, folder_in
from tests.cloud.samples import give_key, write_catalogs
from tests.drive import ONCE, ROOT, TOY, need, spotswarm, wait_for

pytestmark = pytest.mark.usefixtures("folder")
ENDLESS = (*ONCE, "train.epochs=9999", "train.patience=9999", "train.checkpoint_seconds=0.1")
ENDLESS += ("model.params.pause=0.01",)


def of_kind(events, kind):
    return [event for event in events if event["event"] == kind]


def assert_whole(events, exit_code, first=1):
    assert [event["seq"] for event in events] == list(range(first, first + len(events)))
    assert of_kind(events, "ended") == events[-1:] and events[-1]["exit_code"] == exit_code


def epochs_of(record):
    return [event["epoch"] for event in of_kind(record.events(), "epoch")]


def drawn(events):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        view = View(Output())
        for event in events:
            view.show(event)
    return out.getvalue(), err.getvalue()


@contextmanager
def after_an_epoch(act):
    """From another thread, once the running job has had one more epoch than it has now."""

    def count():
        return sum(len(epochs_of(record)) for record in JobRecord.all())

    def wait(before):
        wait_for(lambda: count() > before)
        act()

    thread = threading.Thread(target=wait, args=(count(),), daemon=True)
    thread.start()
    yield
    thread.join()


def a_record(bars):
    return JobRecord.create(Composer(TOY[1]).jobs([TOY[2], bars]))


def test_a_search_on_ray_tells_all_although_its_watcher_is_stuck(bars, folder):
    shutil.copytree(ROOT / "tests/program/model", folder / "mine/model")
    events = []

    def stuck(event):
        wait_for(lambda: JobRecord.find(event["job"]).state() == "done", 300)
        events.append(event)

    job = ("model=moody search.trials=3 search.parallel=2 train.epochs=4 search.prune=false", bars)
    result = library.run(*job, config_dir="mine", on_event=stuck)

    assert_whole(events, 0)
    assert events == JobRecord.all()[0].events() and events[0]["event"] == "started"
    for number, trial in enumerate(result.trials):
        own = [event for event in events if event.get("trial") == number]
        told = [event for event in own if event["event"] != "log"]
        assert [e["event"] for e in told] == ["trial_started", *["epoch"] * 4, "trial_ended"]
        assert min(event["objective"] for event in told[1:-1]) == trial.objective
        lines = [event["text"] for event in of_kind(own, "log")]
        assert lines.count("feeling calm") == 1 and len(lines) == 5
    assert of_kind(events, "result")[0]["record"] == json.loads(json.dumps(result.record))
    assert spotswarm("task=logs", f"run={result.run_id}").out.count("| feeling calm") == 3


def test_a_late_watcher_draws_the_very_same_from_any_seq(bars):
    for job in ((), ("-m", "seed=1,2")):
        live = spotswarm(*TOY, bars, *ONCE, *job)
        events = spotswarm("task=logs", "output=events").records
        assert_whole(events, 0)
        assert drawn(events) == (live.out, live.err) and "trial 0 done" in live.err
    first_result = of_kind(events, "result")[0]["seq"]
    assert {drawn(events[after:])[0] for after in range(first_result)} == {live.out}
    assert spotswarm("task=logs", "output=events", "after=7").records == events[7:]
    assert spotswarm("task=logs", "output=events", "after=999").records == events[-1:]


def test_a_full_pipe_holds_no_training_up(bars):
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    filler = os.write(writing, b"\n" * 2**22)
    os.set_blocking(writing, True)
    taken = []

    def read_late():
        wait_for(lambda: [record.state() for record in JobRecord.all()] == ["done"], 300)
        with os.fdopen(reading) as pipe:
            taken.extend(map(json.loads, pipe.read()[filler:].splitlines()))

    reader = threading.Thread(target=read_late, daemon=True)
    reader.start()
    with os.fdopen(writing, "w") as pipe, redirect_stdout(pipe):
        assert cli.main([*TOY, bars, *ONCE, "output=events"]) == 0
    reader.join()
    assert_whole(taken, 0)


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (("model=nothing",), 2, "nothing"),
        (("dataset.path=missing.csv",), 2, "missing.csv"),
        (("model.params.trouble=bug",), 1, "a bug in <the> model"),
        (("task=logs", "run=job-00000000"), 2, "no job"),
        (("task=costs", "after=3"), 2, "task=logs"),
        (("task=rollback",), 2, "promoted"),
    ],
)
def test_ended_comes_last_after_an_error(bars, words, code, said):
    answer = spotswarm(*TOY, bars, *ONCE, *words, "output=events")
    assert_whole(answer.records, code)
    assert answer.code == code and said in answer.records[-1]["error"]


def test_ended_comes_last_after_a_crash_of_ours(bars, monkeypatch, capsys):
    monkeypatch.setattr("runner.workflow.run.load_studies", lambda jobs: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cli.main([*TOY, bars, "output=events"])
    assert_whole([json.loads(line) for line in capsys.readouterr().out.splitlines()], 1)
    assert JobRecord.all()[0].state() == "failed"


def test_after_a_signal_the_same_command_carries_the_same_events_on(bars):
    def stopped(number, output):
        with after_an_epoch(lambda: signal.pthread_kill(threading.main_thread().ident, number)):
            answer = spotswarm(*TOY, bars, *ENDLESS, f"output={output}")
        assert answer.code == 130
        return answer.records

    first, second = stopped(signal.SIGTERM, "events"), stopped(signal.SIGINT, "events")
    assert_whole(first, 130)
    assert_whole(second, 130, first=len(first) + 1)
    late = spotswarm("task=logs", "output=events").records
    assert_whole(late, 130)
    assert late[len(first) :] == second and late[: len(first) - 1] == first[:-1]

    (record,) = stopped(signal.SIGTERM, "json")
    assert (record["exit_code"], record["state"]) == (130, "interrupted")
    (job,) = JobRecord.all()
    assert epochs_of(job) == list(range(1, len(epochs_of(job)) + 1))


def test_a_call_from_python_is_cancelled_in_any_thread(bars):
    raised = []

    def call():
        try:
            library.run(TOY[2], bars, *ENDLESS, config_dir=TOY[1])
        except KeyboardInterrupt as error:
            raised.append(error)

    with after_an_epoch(lambda: background.cancel(JobRecord.all()[-1])):
        call()
    with after_an_epoch(lambda: background.cancel(JobRecord.all()[-1])):
        (thread := threading.Thread(target=call)).start()
        thread.join()
    assert len(raised) == 2 and [each.state() for each in JobRecord.all()] == ["cancelled"] * 2


def test_a_detached_job_is_listed_killed_carried_on_attached_to_and_cancelled(bars):
    job = (*TOY, bars, *ENDLESS)
    detached = spotswarm(*job, "detach=true", "output=json").record
    record, run = JobRecord.find(detached["job"]), f"run={detached['run_id']}"
    try:
        assert spotswarm(*job, "detach=true", "output=json").record == detached
        status = spotswarm("task=status", run, "output=json").record
        assert (status["job"], status["state"]) == (record.id, "running")
        wait_for(lambda: len(epochs_of(record)) > 3)
        record.process().kill()
        wait_for(lambda: "interrupted" in spotswarm("task=status").out)
        seen = spotswarm("task=logs", run, "output=events").records
        assert_whole(seen, 130)

        assert background.start(record) and not background.start(record)
        asked = []
        with after_an_epoch(lambda: asked.append(cancel.execute(cancelling, Output()))):
            cancelling = Composer().jobs(["task=cancel"])
            rest = spotswarm(*job, "output=events", f"after={len(seen)}").records
    finally:
        if process := record.process():
            process.kill()
    assert_whole(rest, 130, first=len(seen) + 1)
    assert asked and rest[-1]["state"] == record.state() == "cancelled"
    epochs = [event["epoch"] for event in of_kind(seen + rest, "epoch")]
    assert epochs == list(range(1, len(epochs) + 1))
    assert "Nothing is running" in spotswarm("task=cancel").err


def test_only_a_jobs_own_process_is_killed_when_it_hangs(bars, monkeypatch):
    monkeypatch.setattr(cancel, "SAVE_SECONDS", 0)
    record, sleep = a_record(bars), [sys.executable, "-c", "input()"]
    with subprocess.Popen(sleep, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as stranger:
        with record.hold() as lock:
            hung = subprocess.Popen(sleep, stdin=subprocess.PIPE, pass_fds=[lock.fileno()])
        with hung:
            record.name_process(stranger.pid)
            assert spotswarm("task=cancel").code == 1
            record.name_process(hung.pid)
            assert spotswarm("task=cancel", "output=json").record["state"] == "cancelled"
            assert (stranger.poll(), hung.wait()) == (None, -signal.SIGKILL)


def test_a_queued_job_is_made_once_and_cancelled_without_a_process(bars):
    jobs = Composer(TOY[1]).jobs([TOY[2], bars])
    first, again = (JobRecord.create(jobs, "job-0123abcd") for _ in range(2))
    assert JobRecord.all() == [first] == [again] and first.jobs == jobs
    assert first.state() == "queued" and JobRecord.find("../job-0123abcd") is None
    other = a_record(bars)
    assert other.id in spotswarm("task=cancel").err and other.state() == "queued"
    assert "cancelled" in spotswarm("task=cancel", f"run={first.id}").out
    assert_whole(first.events(), 130)
    assert not background.start(first)


def test_a_line_that_a_kill_has_torn_is_never_read(bars):
    record = a_record(bars)
    tail = record.tail()
    for text in ("one", "two"):
        with appending(record) as events:
            events.emit("warning", text=text)
        with record.file.open("a") as file:
            file.write('{"event": "warning", "seq": 99')
        assert [event["text"] for event in next(tail)] == [text]
    assert [event["seq"] for event in record.events()] == [1, 2]


def test_a_flood_of_lines_is_bounded_and_counted_and_holds_no_secret(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret := "sesame-0123456789")
    monkeypatch.setattr(time, "time", lambda: 1e9)
    events = stream.Stream((told := []).append)
    for _ in range(50_000):
        line = "\x1b[31m" + "x" * (stream.LONGEST_LINE - 10) + secret + "y" * 50
        events.emit("log", source="program", text=line)
    events.emit("warning", text="ours are never left out")
    events.end(0, "done")
    *lines, warning, notice, _ = told
    assert len(lines) == stream.LINES_AT_ONCE and "48,000 lines" in notice["text"]
    assert {line["text"] for line in lines} == {"x" * 990 + "***" + "y" * 7}
    assert warning["event"] == "warning"


def test_a_bucket_has_the_events_encrypted_for_another_computer(bars, bucket, monkeypatch):
    monkeypatch.setenv(KEYS, "ab" * 32)
    events = spotswarm(*TOY, bars, *ONCE, f"store={bucket}", "output=events").records
    jobs = Store.at(bucket) / "jobs"
    assert all(cipher.is_encrypted(jobs.read_as_stored(name)) for name in jobs.sizes())

    monkeypatch.setenv("SPOTSWARM_HOME", "another")
    logs = ("task=logs", f"store={bucket}", f"run={events[0]['job']}", "output=events")
    assert spotswarm(*logs, "after=2").records == events[2:]
    assert spotswarm("task=clean", f"store={bucket}", "keep_days=0", "approve=true").code == 0
    assert not jobs.sizes()


def test_a_stored_copy_without_an_end_does_not_say_that_the_job_is_done():
    started = {"event": "started", "seq": 1, "at": 1.0, "job": "job-0123abcd"}
    folder_in("runs", started["job"]).write_record("000000001.json", 1, [started])
    first, ended = spotswarm("task=logs", "run=job-0123abcd", "output=events").records
    assert (first, ended["state"], ended["job"]) == (started, "detached", started["job"])


def test_clean_asks_and_leaves_a_job_that_is_recent_or_under_way(bars):
    over, running, queued = (a_record(bars) for _ in range(3))
    background.cancel(over)
    with running.hold(), appending(running) as events:
        events.emit("started")
        assert spotswarm("task=clean", "approve=true").code == 0
        unasked = spotswarm("task=clean", "keep_days=0")
        assert unasked.code == 0 and "the events of 1 job" in unasked.err
        assert len(JobRecord.all()) == 3
        assert spotswarm("task=clean", "keep_days=0", "approve=true").code == 0
    assert JobRecord.all() == [running, queued]


@pytest.mark.parametrize(("approved", "rents"), [(None, False), (9.0, False), (10.0, True)])
def test_a_background_job_rents_only_within_what_was_approved(
    approved, rents, bars, folder, account, monkeypatch
):
    def reserve(ledger, launch, *_):
        assert record.facts()["launches"] == [launch.name]  # or a cancel could miss it
        raise OutageError("It would rent now.")

    need("rsync")
    monkeypatch.setenv("HOME", str(folder / "home"))
    monkeypatch.setenv("OMP_WAIT_POLICY", "PASSIVE")
    monkeypatch.setattr("runner.cloud.pricing.cards.cards_here", list)
    backend = SimpleNamespace(prepare=lambda ledger, offers: offers)
    monkeypatch.setattr("runner.renting.launch.backend_for", lambda offers: backend)
    monkeypatch.setattr("runner.ledger.ledger.Ledger.reserve", reserve)
    write_catalogs(folder / "home")
    give_key(folder / "home")
    words = [TOY[2], bars, "gpu=rtx4090", "provider=runpod", "plan.hours=10"]
    record = JobRecord.create(Composer(TOY[1]).jobs(words), approved_usd=approved)
    with record.hold() as lock:
        background.main(record.id, os.dup(lock.fileno()))

    events = record.events()
    (planned,) = of_kind(events, "planned")
    assert planned["question"] == "Rent, for at most $10.00?"
    assert ("It would rent now." if rents else "Nothing was rented") in events[-1]["error"]
    assert "chosen" in drawn([planned])[1] and not Path("runs/jobs").exists()


def test_ctrl_c_may_have_ended_the_reader_first(monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(cli, "_answer", interrupted)
    for mode in ("json", "events"):
        reading, writing = os.pipe()
        os.close(reading)
        with os.fdopen(writing, "w") as pipe, redirect_stdout(pipe):
            assert cli.main([f"output={mode}"]) == 130
