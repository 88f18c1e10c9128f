"""task=run: check every job, place them, run them, and show what came of each."""

import os
from collections.abc import Sequence

from runner.console import background
from runner.console.launches import launch_caller
from runner.console.output import Output
from runner.console.recording import follow, recorded, streaming
from runner.console.reporter import run_and_tell
from runner.console.stream import Stream
from runner.console.view import View
from runner.errors import InputError
from runner.events import Detached
from runner.job import Job
from runner.workflow.records import JobRecord


def execute(jobs: Sequence[Job], out: Output) -> None:
    for other in JobRecord.unfinished(jobs):
        if other.has("background") and other.is_held():
            return _attach(other, jobs, out)
    record = None
    try:
        with recorded(jobs, out) as record:
            if record:
                record.name_process(os.getpid())
            elif jobs[0].detach:
                raise InputError("detach=true needs SPOTSWARM_HOME to be a folder of yours.")
            run_and_tell(jobs, out)
    finally:  # also if nobody reads our output any more
        if record and any(each["launch"] is None for each in out.ending.get("records", ())):
            background.start(record)


def _attach(record: JobRecord, jobs: Sequence[Job], out: Output) -> None:
    """The same command is running in the background. Ctrl-C leaves it so."""
    if jobs[0].detach:
        with streaming(jobs, out, Stream(View(out).show, record.id)):
            tell, here = launch_caller(out).on_event, record.facts()["run_ids"]
            for launch in (each for each in record.launches() if not each.outcome):
                rented = [share.run_id for share in launch.runs]
                tell(Detached(launch, rented))
                here = [run_id for run_id in here if run_id not in rented]
            if here:
                tell(Detached(None, here))
        return
    out.note(f"Attaching to {record.id}. To end it: spotswarm task=cancel run={record.id}")
    follow(record, out, jobs[0].after)
