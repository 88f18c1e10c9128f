"""task=logs: a job's log so far or, with output=events, its events until it ends."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from runner.cloud.agent.heartbeat import heartbeat_folder, read_heartbeats
from runner.cloud.backends import backend_for
from runner.console.launches import launch_caller
from runner.console.output import Output
from runner.console.recording import follow, streaming, watch
from runner.console.stream import Stream, printable
from runner.console.view import line_of
from runner.errors import InputError, OutageError
from runner.events import Json
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.lookup import latest_launch, launch_named
from runner.ledger.records import Launch
from runner.renting.monitor import reconcile, retell
from runner.renting.relay import Relay
from runner.workflow.records import ID, JobRecord, resolve, stored_events


def execute(jobs: Sequence[Job], out: Output) -> None:
    job, run = jobs[0], jobs[0].run
    record, launch = resolve(run) if run else _likeliest()
    if record and not launch and out.mode == "events":
        follow(record, out, job.after)
    elif record and not launch:
        _show({"job": record.id}, _entries(record.events(), job.after), out)
    elif run and ID.fullmatch(run) and not record:
        _from_store(job, run, out)
    else:
        _of_launch(jobs, launch or run, record, out)


def _likeliest() -> tuple[JobRecord | None, str | None]:
    """The job that is running on this machine, or else the open launch, or else the last job."""
    if running := [each for each in JobRecord.under_way() if each.state() == "running"]:
        return running[-1], None
    launches = Ledger().open_launches()
    return resolve(launch_named(Ledger(), None, launches).name if launches else None)


def _from_store(job: Job, id: str, out: Output) -> None:
    if not (events := stored_events(job.store, id)):
        raise InputError(f"There is no job {id}, here or in {job.store}. See task=status.")
    if out.mode != "events":
        return _show({"job": id}, _entries(events, job.after), out)
    out.ending = {"state": "detached", "job": id}  # for a copy that has no end yet
    watch([*events[:-1], events[-1].get("ending", events[-1])], out, job.after or 0, id, "")


def _of_launch(jobs: Sequence[Job], run: str | None, record: JobRecord | None, out: Output) -> None:
    ledger = Ledger()
    launch = latest_launch(ledger, run)

    def catch_up(stream: Stream | None) -> None:
        retell(ledger, launch, launch_caller(out, stream))

    if launch.active and launch.offer_of(launch.active).keeping != "bucket":
        reconcile(ledger, launch.name, launch_caller(Output()))  # which copies the log home
    if out.mode == "events" and record:
        return follow(record, out, jobs[0].after, catch_up)
    if jobs[0].after is not None:
        raise InputError(f"For {launch.name}, after= needs output=events and its job's record.")
    if out.mode == "events":
        with streaming(jobs, out):
            return catch_up(out.stream)
    heartbeats = read_heartbeats(heartbeat_folder(launch.store, launch.name))
    entries = [(event.at, event.text) for event in ledger.events(launch.name)]
    entries += [(beat.began, f"The machine's log:\n{beat.log.rstrip()}") for beat in heartbeats]
    if launch.submissions and all(h.submission != len(launch.submissions) for h in heartbeats):
        entries.append((launch.submissions[-1].started + 1, _set_up_log(launch)))
    entries += _entries(event | {"at": event["sent_at"]} for event in Relay(launch).events())
    _show({"launch": launch.name}, sorted(entries, key=lambda entry: entry[0]), out)


def _entries(events: Iterable[Json], after: int | None = None) -> list[tuple[float, str]]:
    news = (event for event in events if not after or event["seq"] > after)
    return [(event["at"], line) for event in news if (line := line_of(event))]


def _show(name: Json, entries: Iterable[tuple[float, str]], out: Output) -> None:
    stamped = ((datetime.fromtimestamp(at, UTC), entry) for at, entry in entries)
    text = printable("\n".join(f"{at:%Y-%m-%d %H:%M:%S}Z  {entry}" for at, entry in stamped))
    out.record(name | {"log": text})
    out.write(text)


def _set_up_log(launch: Launch) -> str:
    """Before its first heartbeat, only the backend has a machine's log."""
    submission = launch.submissions[-1]
    if submission.error:
        return submission.error
    try:
        return backend_for(launch.offers).log(launch, submission)
    except OutageError:
        return "The machine has sent no log."
