"""task=logs: what a launch's machines have logged, and what was done about them."""

from collections.abc import Sequence
from datetime import UTC, datetime

from runner.cloud.pulse import folder_of, read_heartbeats
from runner.cloud.sight import OutageError
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch
from runner.tasks.follow import latest_launch, settle
from runner.tasks.output import Output


def execute(jobs: Sequence[Job], out: Output) -> None:
    ledger = Ledger()
    launch = latest_launch(ledger, jobs[0])
    if launch.leg and launch.offer_of(launch.leg).keeping != "bucket":
        settle(ledger, launch.name, out)  # which copies the log home
    heartbeats = read_heartbeats(folder_of(launch.store, launch.name))
    entries = [(event.at, event.text) for event in ledger.events(launch.name)]
    entries += [(beat.began, f"The machine's log:\n{beat.log.rstrip()}") for beat in heartbeats]
    if launch.legs and all(beat.leg != launch.legs[-1].number for beat in heartbeats):
        entries.append((launch.legs[-1].started + 1, _set_up_log(launch)))
    text = "\n".join(
        f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}Z  {entry}"
        for at, entry in sorted(entries)
    )
    out.record({"launch": launch.name, "log": text})
    if not out.json:
        out.write(text)


def _set_up_log(launch: Launch) -> str:
    """Before its first heartbeat, only SkyPilot has a machine's log."""
    leg = launch.legs[-1]
    if leg.error:
        return leg.error
    from runner.cloud.site import SkySite  # SkyPilot takes seconds to import

    try:
        return SkySite().log(launch, leg)
    except OutageError:
        return "The machine has sent no log."
