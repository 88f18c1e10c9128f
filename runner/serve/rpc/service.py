"""The methods of spotswarm.v1.Training. What needs torch or a cloud runs in a child process."""

import json
import math
import re
import shlex
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE
from typing import Any

import grpc
from grpc import StatusCode

from runner import credentials
from runner.config.overrides import key_of, quoted
from runner.console import background
from runner.console.launches import still_held
from runner.errors import InputError, require
from runner.events import Json
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.records import Event
from runner.renting.placement import would_rent
from runner.search.spec import RUN_ID
from runner.serve.rpc import archive
from runner.serve.rpc.guard import Guard
from runner.serve.rpc.job_queue import JobQueue, Submitted
from runner.serve.rpc.protocol import Refused, messages
from runner.store.bundle import read_bundle, write_bundle
from runner.store.files import MANIFEST, Store, sha256, to_json
from runner.store.promotions import Promotions
from runner.store.refits import refits_of
from runner.store.results import BUNDLE
from runner.workflow.records import FINAL, JobRecord

MOST_STREAMS, MOST_CHILDREN, MOST_LISTED = 128, 4, 1000
_POLL_SECONDS = 0.2
Context = grpc.ServicerContext


class Training:
    """training.proto describes each method. They are called from many threads."""

    def __init__(self, own: Sequence[Job], queue: JobQueue) -> None:
        self._guard, self._queue, self._store = Guard(own), queue, Store.at(own[0].store)
        self._config_dir = own[0].origin.config_dir
        self._streams = _Limit(MOST_STREAMS, "calls of Watch and Download")
        self._children = _Limit(MOST_CHILDREN, "plans, listings and exports")

    def plan(self, request: Any, context: Context) -> Any:
        jobs, printed, record = self._answer("plan", _words(request), context, request.multirun)
        totals, rents = record.get("command", {}), any(map(would_rent, jobs))
        return _filled(messages.PlanReply, totals, printed=printed, rents=rents)

    def submit(self, request: Any, context: Context) -> Any:
        words = _words(request)
        usd = request.approved_usd if request.HasField("approved_usd") else None
        require(usd is None or 0 <= usd < math.inf, "approved_usd", usd, "0 or more")
        # Of the keys' order, only that within a space changes what a job does.
        decisive = (word for word in words if key_of(word) not in ("approve", "output"))
        in_order = sorted(decisive, key=lambda word: key_of(word).partition(".space.")[0])
        settings = sha256(to_json([in_order, request.multirun]))
        if earlier := self._queue.earlier(request.request_id, settings, request.attach):
            return _job(earlier)
        bound = ["approve=false"] * (usd is not None)  # or the job would not ask for the sum
        jobs, _ = self._guard.compose("run", [*words, *bound], request.multirun)
        rented = [job for job in jobs if would_rent(job)]
        if usd is None and not all(job.approve for job in rented):
            raise Refused(
                StatusCode.FAILED_PRECONDITION,
                "Nothing was queued: this job would rent a machine. Give Plan's worst_case_usd as "
                f"approved_usd, or add approve=true for up to ${jobs[0].budget.run_usd:.2f}.",
            )
        asked = shlex.join(words) + (f", approved for ${usd:.2f}" if usd is not None else "")

        def audit(job_id: str) -> None:
            _audit(f"Submit {job_id} from {context.peer()}: {asked or 'the defaults'}")

        submitted = Submitted(settings=settings, rents=bool(rented))
        return _job(self._queue.add(request.request_id, submitted, jobs, usd, audit))

    def watch(self, request: Any, context: Context) -> Iterator[Any]:
        record, gone = self._queue.require(request.job_id), threading.Event()
        with self._streams.taken():
            tail = record.tail()  # from the start, since the caller may have seen `ended` already
            is_open = context.add_callback(gone.set)
            while is_open:
                for event in next(tail):
                    if event["seq"] > request.after:
                        yield _event(event)
                    if event["event"] == "ended":
                        return
                is_open = not gone.wait(_POLL_SECONDS)

    def list(self, request: Any, context: Context) -> Any:
        return messages.ListReply(jobs=map(_job, self._queue.all()[-MOST_LISTED:]))

    def cancel(self, request: Any, context: Context) -> Any:
        record = self._queue.require(request.job_id)
        background.cancel(record)  # first, so that a ledger that is down cannot prevent it
        _audit(f"Cancel {record.id} from {context.peer()}")
        if record.state() not in FINAL:
            return _job(record)
        # A job may have ended before its machine, as with keep_alive.
        for launch in (each for each in record.launches() if not each.outcome):
            self._printed([*self._guard.place("cancel"), f"run={launch.name}"], context)
        return _job(record, warnings=[still_held(e) for e in record.launches() if not e.outcome])

    def download(self, request: Any, context: Context) -> Iterator[Any]:
        with self._streams.taken(), tempfile.TemporaryDirectory() as scratch:
            bundle = self._bundle(request)
            files, folder = read_bundle(bundle), Path(scratch)
            run_id = json.loads(files["provenance.json"])["run_id"]
            if request.export:
                places = [f"bundle={quoted(bundle.root)}", f"export={quoted(scratch)}"]
                self._printed([*self._guard.place("export"), *places], context)
            else:  # a copy holds only what the manifest vouches for
                write_bundle(Store.at(folder), files, bundle)
                read_bundle(Store.at(folder))
            del files
            for data in archive.pack(folder):
                yield messages.Chunk(data=data, run_id=run_id)

    def models(self, request: Any, context: Context) -> Any:
        _, printed, _ = self._answer("models", request.overrides, context)
        return messages.ModelsReply(printed=printed)

    def costs(self, request: Any, context: Context) -> Any:
        _, printed, figures = self._answer("costs", request.overrides, context)
        return _filled(messages.CostsReply, figures, printed=printed)

    def _answer(
        self, task: str, words: Sequence[str], context: Context, multirun: bool = False
    ) -> tuple[Sequence[Job], Any, Json]:
        """A task's jobs, what it has printed, and its first record unless that was no JSON."""
        jobs, arguments = self._guard.compose(task, ["output=json", *words], multirun)
        printed = self._printed([*["--multirun"] * multirun, *arguments], context)
        first = printed.stdout.partition("\n")[0]
        return jobs, printed, json.loads(first) if jobs[0].output == "json" else {}

    def _bundle(self, request: Any) -> Store:
        """Only an id or a name chooses it, and never a path."""
        if request.WhichOneof("model") is None or (request.name and request.refit):
            raise InputError("Give a job_id or a run_id, perhaps with refit, or else a name.")
        if request.name:
            promotions = Promotions(self._store, request.name)
            if current := promotions.current():
                return promotions.bundle(current)
            raise _not_found(f"No model is promoted as {request.name}.")
        run_id = request.run_id or _only_run(self._queue.require(request.job_id))
        require(bool(RUN_ID.fullmatch(run_id)), "run_id", run_id, "an id such as r0123456789a")
        run = self._store / run_id
        if request.refit:
            if refits := refits_of(run):
                return Store.at(refits[-1]["bundle"])
            raise _not_found(f"Run {run_id} has no refit.")
        if (run / BUNDLE).read_as_stored(MANIFEST) is None:
            raise _not_found(f"The server has no finished run {run_id}.")
        return run / BUNDLE

    def _printed(self, arguments: Sequence[str], context: Context) -> Any:
        """Run our own command line, and end it if the caller leaves."""
        own = ["--config-dir", self._config_dir] if self._config_dir else []
        with self._children.taken():
            options = {"stdout": PIPE, "stderr": PIPE, "errors": "replace"}
            child = background.spawn("runner", *own, *arguments, **options)
            if not context.add_callback(child.terminate):
                child.terminate()
            stdout, stderr = child.communicate()
        if child.returncode:
            code = StatusCode.INVALID_ARGUMENT if child.returncode == 2 else StatusCode.INTERNAL
            said = re.search(r"(?ms)^Error(: | (?=in ))(.*)", stderr)
            raise Refused(code, said[2].strip() if said else f"It crashed: {stderr[-500:]}")
        return messages.Printed(stdout=stdout, stderr=stderr)


class _Limit:
    def __init__(self, most: int, what: str) -> None:
        self._free = threading.Semaphore(most)
        self._text = f"The server is busy with {most} {what}, which is its limit. Try later."

    @contextmanager
    def taken(self) -> Iterator[None]:
        if not self._free.acquire(blocking=False):
            raise Refused(StatusCode.RESOURCE_EXHAUSTED, self._text)
        try:
            yield
        finally:
            self._free.release()


def _words(request: Any) -> list[str]:
    """A JobRequest as overrides."""
    typed = {key: getattr(request, key) for key in ("provider", "gpu", "model")}
    typed |= {"dataset": request.asset, "keep_alive": "true" * request.keep_alive}
    typed["train.epochs"] = str(request.epochs) * request.HasField("epochs")
    for key in (key for key in map(key_of, request.overrides) if typed.get(key)):
        raise InputError(f"{key} is given as a field and among the overrides. Leave one out.")
    return [*(f"{key}={value}" for key, value in typed.items() if value), *request.overrides]


def _filled(message: Any, values: Json, **more: Any) -> Any:
    """A message with those of the values that it has fields for. None leaves a field unset."""
    fields = message.DESCRIPTOR.fields_by_name
    return message(**{name: values[name] for name in values if name in fields} | more)


def _event(event: Json) -> Any:
    try:
        return _filled(messages.Event, event, json=json.dumps(event))
    except (TypeError, ValueError):  # a rented machine wrote it, and it must not stop a watcher
        head = {key: event[key] for key in ("event", "seq", "at")}
        return messages.Event(**head, json=json.dumps(event))


def _job(record: JobRecord, warnings: Sequence[str] = ()) -> Any:
    return _filled(messages.Job, record.facts(), job_id=record.id, warnings=warnings)


def _only_run(record: JobRecord) -> str:
    results = (event["record"] for event in record.events() if event["event"] == "result")
    ids = sorted({result["run_id"] for result in results if "bundle" in result})
    if len(ids) != 1:
        fix = f"Ask for one by its run_id: {', '.join(ids)}." if ids else "Watch it for the cause."
        text = f"{record.id} is {record.state()}, with {len(ids)} finished models. {fix}"
        raise Refused(StatusCode.FAILED_PRECONDITION, text)
    return str(ids[0])


def _not_found(text: str) -> Refused:
    return Refused(StatusCode.NOT_FOUND, f"{text} Models or task=models lists what there is.")


def _audit(text: str) -> None:
    Ledger().note(Event(time.time(), "call", credentials.redact(text)))
