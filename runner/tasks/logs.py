"""task=logs: what a launch's machines have logged, and what was done about them."""

from collections.abc import Sequence
from datetime import UTC, datetime

from runner.cloud.agent.heartbeat import heartbeat_folder, read_heartbeats
from runner.cloud.backends import backend_for
from runner.console.launches import launch_caller
from runner.console.output import Output
from runner.errors import OutageError
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.lookup import latest_launch
from runner.ledger.records import Launch
from runner.renting.monitor import reconcile


def execute(jobs: Sequence[Job], out: Output) -> None:
    ledger = Ledger()
    launch = latest_launch(ledger, jobs[0].run)
    if launch.active and launch.offer_of(launch.active).keeping != "bucket":
        reconcile(ledger, launch.name, launch_caller(out))  # which copies the log home
    heartbeats = read_heartbeats(heartbeat_folder(launch.store, launch.name))
    entries = [(event.at, event.text) for event in ledger.events(launch.name)]
    entries += [(beat.began, f"The machine's log:\n{beat.log.rstrip()}") for beat in heartbeats]
    if launch.submissions and all(h.submission != len(launch.submissions) for h in heartbeats):
        entries.append((launch.submissions[-1].started + 1, _set_up_log(launch)))
    text = "\n".join(
        f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}Z  {entry}"
        for at, entry in sorted(entries)
    )
    out.record({"launch": launch.name, "log": text})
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
