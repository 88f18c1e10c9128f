"""The submitted jobs. One at a time trains on this machine, and one on a rented one."""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypedDict

from grpc import StatusCode

from runner.console import background
from runner.console.recording import close
from runner.job import Job
from runner.serve.rpc.protocol import Refused
from runner.store.files import Store, sha256, to_json
from runner.workflow.records import FINAL, JobRecord

FORMAT = 1
MOST_UNFINISHED = 256
_FILE = "submitted.json"  # in a job's record, and only in that of a submitted one
_MOST_STARTS = 4  # of a job whose process keeps dying, as it would for lack of memory
_CANCEL_PAUSE_SECONDS = 10  # between two tries to end a job's machines


class Submitted(TypedDict):
    settings: str  # a checksum of the request
    rents: bool


class JobQueue:
    """Its state is the jobs' records, so a new server carries on where the last one ended."""

    def __init__(self, store: str) -> None:
        self._store, self._lock = Store.at(store).root, threading.RLock()
        self._starts: Counter[str] = Counter()
        self._next_cancel = 0.0
        self._jobs = {each: how for each in JobRecord.all() if (how := self._submitted(each))}

    def all(self) -> list[JobRecord]:
        return [record for record in JobRecord.all() if self._submitted(record)]

    def require(self, job_id: str) -> JobRecord:
        if (record := JobRecord.find(job_id)) and self._submitted(record):
            return record
        text = f"No job {job_id!r} was submitted to this server. List or task=status shows the ids."
        raise Refused(StatusCode.NOT_FOUND, text)

    def earlier(self, request_id: str, settings: str, attach: bool) -> JobRecord | None:
        """The job that a request repeats, if any. A new one is refused if there is no room."""
        with self._lock:
            record = JobRecord.find(self._id(request_id))
            if record and (submitted := self._submitted(record)):
                if submitted["settings"] == settings:
                    return record
                text = f"{record.id} has this request_id and other settings. Take a new one."
                raise Refused(StatusCode.ALREADY_EXISTS, text)
            unfinished = self._unfinished()
            for record, submitted in unfinished.items():
                if attach and submitted["settings"] == settings:
                    return record
            if len(unfinished) >= MOST_UNFINISHED:
                text = f"The queue is full with {MOST_UNFINISHED} jobs. Wait, or cancel some."
                raise Refused(StatusCode.RESOURCE_EXHAUSTED, text)
        return None

    def add(
        self,
        request_id: str,
        submitted: Submitted,
        jobs: Sequence[Job],
        approved_usd: float | None,
        audit: Callable[[str], None],
    ) -> JobRecord:
        """`audit` gets the new job's id, and may still refuse it."""
        with self._lock:
            if record := self.earlier(request_id, submitted["settings"], attach=False):
                return record
            audit(job_id := self._id(request_id))
            record = JobRecord.create(jobs, job_id, approved_usd)
            Store.at(record.folder).write_record(_FILE, FORMAT, submitted)
            self._jobs[record] = submitted
            return record

    def tick(self) -> None:
        """Start the oldest unfinished job of each kind, or start it again if its process died."""
        with self._lock:
            oldest = {how["rents"]: record for record, how in reversed(self._unfinished().items())}
            for record in oldest.values():
                if record.is_held():
                    continue
                if record.has("cancel"):  # never given up, since its machines would work on
                    if time.monotonic() >= self._next_cancel:
                        self._next_cancel = time.monotonic() + _CANCEL_PAUSE_SECONDS
                        background.cancel(record)
                elif self._starts[record.id] >= _MOST_STARTS:
                    _give_up(record)
                else:
                    self._starts[record.id] += 1
                    background.start(record)

    def stop(self) -> None:
        """Have the running jobs checkpoint, and wait for that. Rented machines keep working."""
        running = [record for record in self._unfinished() if record.is_held()]
        for process in filter(None, map(JobRecord.process, running)):
            process.terminate()
        while any(record.is_held() for record in running):
            time.sleep(0.1)

    def _unfinished(self) -> dict[JobRecord, Submitted]:
        """Oldest first. It forgets each job that has ended, or whose record was cleaned away."""
        for record in list(self._jobs):
            if not record.folder.exists() or record.state() in FINAL:
                del self._jobs[record]
        return self._jobs

    def _id(self, request_id: str) -> str:
        return "job-" + sha256(to_json([self._store, request_id or secrets.token_hex()]))[:16]

    def _submitted(self, record: JobRecord) -> Submitted | None:
        """None for a job of the command line, or of a server with another store."""
        is_ours = record.store == self._store
        return Store.at(record.folder).read_record(_FILE, FORMAT) if is_ours else None


def _give_up(record: JobRecord) -> None:
    """End a job as failed. The server then sees through any launch that it has left open."""
    text = f"The job's process died {_MOST_STARTS} times, perhaps for lack of memory."
    error = {"error": text, "exit_code": 1}
    warning = {"text": f"Error: {text}", **error}
    close(record, error | {"state": "failed"}, lambda stream: stream.emit("warning", **warning))
