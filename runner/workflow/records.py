"""A job's record on this computer: its settings, its events, and whether a process works on it.

Here a job is all that one command does. Its process holds the record's lock, which the kernel frees
when the process dies, and appends a line for each event.
"""

import fcntl
import json
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal

import psutil

from runner.events import Json
from runner.job import Job
from runner.ledger.home import home
from runner.ledger.lookup import existing_ledger, launch_named
from runner.ledger.records import Launch
from runner.store import cipher
from runner.store.event_batches import new_events
from runner.store.files import Store, sha256, to_json

State = Literal["queued", "running", "interrupted", "done", "failed", "cancelled"]
FINAL: tuple[State, ...] = ("done", "failed", "cancelled")
ID = re.compile(r"job-[0-9a-f]{8,32}")
JOBS = "jobs"  # the folder, both at home and in a store
_TAIL_BYTES = 65_536  # more than any `ended` takes
_LOCK_TRIES = 20
_FILES = ("lock", "events.jsonl")


@dataclass(frozen=True)
class JobRecord:
    folder: Path
    label: str  # this field and those below are in about.json
    created: float
    cwd: str
    store: str
    settings: str  # see `_digest`
    approved_usd: float | None  # it may rent without a question if its worst case is within this
    encrypted: bool

    @classmethod
    def create(
        cls, jobs: Sequence[Job], id: str | None = None, approved_usd: float | None = None
    ) -> "JobRecord":
        """A queued job, or the record that has this id already."""
        id = id or f"job-{secrets.token_hex(4)}"
        assert ID.fullmatch(id)
        about = {
            "label": jobs[0].label + f" and {len(jobs) - 1} more" * (len(jobs) > 1),
            "created": time.time(),
            "cwd": str(Path.cwd()),
            "store": Store.at(jobs[0].store).root,
            "settings": _digest(jobs),
            "approved_usd": approved_usd,
            "encrypted": cipher.is_on(),
        }
        (home() / JOBS).mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=home() / JOBS))  # only its owner can read it
        try:
            (draft / "about.json").write_bytes(to_json(about))
            # Not sorted, since the order of a model's space decides what a search samples.
            (draft / "jobs.json").write_text(json.dumps([job.to_dict() for job in jobs]))
            for name in _FILES:
                (draft / name).touch()
            return cls._read(draft.rename(home() / JOBS / id))
        except OSError:
            shutil.rmtree(draft)
            if record := cls.find(id):
                return record
            raise

    @classmethod
    def find(cls, id: str) -> "JobRecord | None":
        folder = home() / JOBS / id
        with suppress(OSError, ValueError):  # a power cut or a clean-up may have left a part of it
            if ID.fullmatch(id) and all((folder / name).exists() for name in _FILES):
                return cls._read(folder)
        return None

    @classmethod
    def _read(cls, folder: Path) -> "JobRecord":
        return cls(folder, **json.loads((folder / "about.json").read_bytes()))

    @classmethod
    def all(cls) -> list["JobRecord"]:
        """Oldest first."""
        found = (cls.find(folder.name) for folder in (home() / JOBS).glob("job-*"))
        return sorted(filter(None, found), key=lambda record: record.created)

    @classmethod
    def unfinished(cls, jobs: Sequence[Job]) -> list["JobRecord"]:
        """Those of the same command that have begun, and neither ended nor been cancelled."""
        digest, begun = _digest(jobs), ("running", "interrupted")
        same = (each for each in cls.all() if each.settings == digest)
        return [each for each in same if each.state() in begun and not each.has("cancel")]

    @classmethod
    def latest(cls, run: str | None) -> "JobRecord | None":
        """The job with this id, or else the last to work on this run or launch, or on any."""
        if run and ID.fullmatch(run):
            return cls.find(run)
        for record in sorted(cls.all(), key=lambda each: (not each.is_held(), -each.created)):
            facts = record.facts()
            had_work = facts["state"] != "done" or facts["trials_ended"] or facts["launches"]
            names = facts["run_ids"] + facts["launches"]
            if had_work and names and run in (None, *names):
                return record
        return None

    @classmethod
    def under_way(cls) -> list["JobRecord"]:
        """Those that are queued or running, with no rented machine."""
        active = (each for each in cls.all() if each.state() in ("queued", "running"))
        return [each for each in active if not each.facts()["launch"]]

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def jobs(self) -> list[Job]:
        return list(map(Job.from_dict, json.loads((self.folder / "jobs.json").read_bytes())))

    @property
    def file(self) -> Path:
        return self.folder / "events.jsonl"

    def launches(self) -> list[Launch]:
        """Oldest first. A name is recorded before it is reserved, so the ledger may lack it."""
        names = self.facts()["launches"]
        ledger = existing_ledger() if names else None
        return [launch for name in names if ledger and (launch := ledger.launch(name))]

    def mark(self, name: Literal["cancel", "background"]) -> None:
        (self.folder / name).touch()

    def has(self, name: Literal["cancel", "background"]) -> bool:
        return (self.folder / name).exists()

    def tail(self) -> Iterator[list[Json]]:
        """Each step gives the events that have been written since the step before."""
        offset = 0
        while True:
            lines: list[bytes] = []
            with suppress(FileNotFoundError), self.file.open("rb") as file:
                file.seek(offset)
                *lines, unfinished = file.read().split(b"\n")
                offset = file.tell() - len(unfinished)
            yield [event for event in map(_parsed, lines) if "seq" in event]

    def events(self, after: int = 0) -> list[Json]:
        return [event for event in next(self.tail()) if event["seq"] > after]

    def state(self) -> State:
        running = self.is_held()  # first, or a job that ends just now would seem interrupted
        last = self.last_event()
        if last.get("event") == "ended":
            return next(state for state in FINAL if state == last["state"])
        return "running" if running else "interrupted" if self.file.stat().st_size else "queued"

    def last_event(self) -> Json:
        with self.file.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return _parsed(file.read().rpartition(b"\n")[0].rpartition(b"\n")[2])

    def facts(self) -> Json:
        state, events = self.state(), self.events()
        costs = {event["launch"]: event["usd"] for event in events if event["event"] == "cost"}
        detached = [each for e in events for each in e.get("ending", {}).get("records", ())]
        run_ids = dict.fromkeys(each["run_id"] for each in detached + events if each.get("run_id"))
        # A job may go on here after a rental. That shows in a run's log which no launch has sent.
        places = [e for e in events if e["event"] == "cost" or {"run_id", "text"} <= e.keys()]
        return {
            "job": self.id,
            "label": self.label,
            "state": state,
            "created": self.created,
            "run_ids": list(run_ids),
            "launches": [name for name in costs if name],  # others' that it tidied have no cost
            "launch": places[-1].get("launch") if places else None,
            "cost_usd": sum(costs.values(), 0.0),
            "trials_ended": sum(event["event"] == "trial_ended" for event in events),
            "seq": events[-1]["seq"] if events else 0,
            "exit_code": events[-1]["exit_code"] if state in FINAL else None,
        }

    def hold(self) -> IO[bytes] | None:
        """Take the lock until the returned file is closed. None if it is held, or the job over."""
        lock = (self.folder / "lock").open("rb")
        for _ in range(_LOCK_TRIES):  # `is_held` takes it for an instant
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if self.last_event().get("event") == "ended":
                    break
                return lock
            time.sleep(0.01)
        lock.close()
        return None

    def is_held(self) -> bool:
        with (self.folder / "lock").open("rb") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def name_process(self, pid: int) -> None:
        (self.folder / "pid").write_text(str(pid))

    def process(self) -> psutil.Process | None:
        """The job's process. It has the lock open, unlike a later one with the same id."""
        with suppress(OSError, ValueError, psutil.Error):
            process = psutil.Process(int((self.folder / "pid").read_text()))
            if str((self.folder / "lock").resolve()) in (f.path for f in process.open_files()):
                return process
        return None


def resolve(run: str | None) -> tuple[JobRecord | None, str | None]:
    """The job that `run` means, and its launch unless it is a job on this machine.

    An open launch comes first, since it costs money. With no `run`, it is the last job.
    """
    if run and not ID.fullmatch(run) and (ledger := existing_ledger()):
        ours = ledger.open_launches()
        if named := [e for e in ours if run in (e.name, *(share.run_id for share in e.runs))]:
            name = launch_named(ledger, None, named).name
            return JobRecord.latest(name), name
    if (record := JobRecord.latest(run)) is None:
        return None, None
    launches, current = record.launches(), record.facts()["launch"]
    names = [each.name for each in launches if not each.outcome or each.name == current]
    if names and run in [each.name for each in launches]:
        return record, run
    return record, names[-1] if names else None


def folder_in(store: str, id: str) -> Store:
    """Where the store has its copy of a job's events, with a key of its own."""
    return (Store.at(store) / JOBS / id).private(id)


def stored_events(store: str, id: str) -> list[Json]:
    """A job's events from the store alone, as another computer finds them."""
    by_seq = {event["seq"]: event for _, event in new_events(folder_in(store, id), set())}
    return [by_seq[seq] for seq in sorted(by_seq)]


def _digest(jobs: Sequence[Job]) -> str:
    """What makes two commands the same, however each is watched."""
    watching: dict[str, Any] = {"output": "text", "after": None, "detach": False, "approve": False}
    settings = [replace(job, **watching).to_dict() | {"origin": None} for job in jobs]
    return sha256(to_json([str(Path.cwd()), settings]))


def _parsed(line: bytes) -> Json:
    """Nothing, for a line that a power cut has damaged."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(line))
    return {}
