"""The submitted jobs. One at a time trains on this machine, and one on a rented one."""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

from grpc import StatusCode

from runner.console import background
from runner.console.recording import appending
from runner.job import Job
from runner.serve.rpc.protocol import Refused
from runner.store.files import Store, sha256, to_json
from runner.workflow.records import FINAL, JobRecord, State

FORMAT = 1
MOST_UNFINISHED = 256
_FILE = "submitted.json"  # in a job's record, and only in that of a submitted one
_MOST_STARTS = 4  # of a job whose process keeps dying, as it would for lack of memory
_CANCEL_PAUSE_SECONDS = 10  # between two tries to end a job's machines


@dataclass(frozen=True)
class Submitted:
    settings: str  # a checksum of the request
    rents: bool


class JobQueue:
    """Its state is the jobs' records, so a new server carries on where the last one ended."""

    def __init__(self, store: str) -> None:
        self._store, self._lock = Store.at(store).root, threading.RLock()
        self._starts: Counter[str] = Counter()
        self._next_cancel = 0.0
        self._unfinished = {
            record.id: (record, submitted)
            for record in JobRecord.all()
            if record.state() not in FINAL and (submitted := self._submitted(record))
        }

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
                if submitted.settings == settings:
                    return record
                text = f"{record.id} has this request_id and other settings. Take a new one."
                raise Refused(StatusCode.ALREADY_EXISTS, text)
            if attach or len(self._unfinished) >= MOST_UNFINISHED:
                for record, _ in list(self._unfinished.values()):
                    self._state(record)
            for record, submitted in self._unfinished.values():
                if attach and submitted.settings == settings:
                    return record
            if len(self._unfinished) >= MOST_UNFINISHED:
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
            if record := self.earlier(request_id, submitted.settings, attach=False):
                return record
            audit(job_id := self._id(request_id))
            record = JobRecord.create(jobs, job_id, approved_usd)
            Store.at(record.folder).write_record(_FILE, FORMAT, asdict(submitted))
            self._unfinished[record.id] = record, submitted
            return record

    def tick(self) -> None:
        """Start the oldest unfinished job of each kind, or start it again if its process died."""
        with self._lock:
            busy = set()
            for record, submitted in list(self._unfinished.values()):
                if submitted.rents in busy:
                    continue
                if (state := self._state(record)) in FINAL:
                    continue
                busy.add(submitted.rents)
                if state == "running":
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
        records = [record for record, _ in self._unfinished.values()]
        started = [record for record in records if self._state(record) == "running"]
        for record in started:
            background.stop(record)
        while any(record.state() == "running" for record in started):
            time.sleep(0.1)

    def _state(self, record: JobRecord) -> State:
        """It also drops a job that has ended, or whose record has been cleaned away."""
        state = record.state() if record.folder.exists() else "cancelled"
        if state in FINAL:
            del self._unfinished[record.id], self._starts[record.id]
        return state

    def _id(self, request_id: str) -> str:
        return "job-" + sha256(to_json([self._store, request_id or secrets.token_hex()]))[:16]

    def _submitted(self, record: JobRecord) -> Submitted | None:
        """None for a job of the command line, or of a server with another store."""
        body = Store.at(record.folder).read_record(_FILE, FORMAT)
        return Submitted(**body) if body and record.store == self._store else None


def _give_up(record: JobRecord) -> None:
    """End a job as failed. The server then sees through any launch that it has left open."""
    text = f"The job's process died {_MOST_STARTS} times, perhaps for lack of memory."
    if lock := record.hold():
        with lock, appending(record) as stream:
            stream.emit("warning", text=f"Error: {text}", error=text, exit_code=1)
            stream.end(1, "failed", text)
