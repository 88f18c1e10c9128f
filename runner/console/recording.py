"""Turns all that a command says into one stream of events, which always closes with `ended`."""

import json
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from copy import deepcopy
from typing import IO

from runner.console.launches import launch_caller, still_held
from runner.console.output import INTERRUPTED, Output
from runner.console.stream import Queue, Stream
from runner.console.view import View
from runner.errors import SpotswarmError
from runner.events import Json, LaunchSeen, Listener
from runner.job import Job
from runner.signals import stop_on_signals
from runner.store import cipher
from runner.store.event_batches import BatchWriter
from runner.version import __version__
from runner.workflow.records import FINAL, JobRecord, folder_in

POLL_SECONDS = 0.2
_COPY_SECONDS = 30
_LEFT = "No process is working on it. The same command carries on from here."
_ABANDONED = {"exit_code": INTERRUPTED, "state": "interrupted", "error": _LEFT}
CANCELLED = {"exit_code": INTERRUPTED, "state": "cancelled"}
log = logging.getLogger(__name__)

Teller = Callable[[Stream], object]


@contextmanager
def streaming(jobs: Sequence[Job], out: Output, stream: Stream | None = None) -> Iterator[None]:
    """Tell all that the block says as events. Without a `stream`, they are only drawn."""
    out.stream = stream = stream or Stream(View(out).show)
    try:
        stream.emit("started", label=jobs[0].label, jobs=len(jobs), version=__version__)
        yield
    except SpotswarmError as error:
        out.fail(error)
    except KeyboardInterrupt:
        out.interrupt()
        raise
    except BaseException as error:
        crash = f"{type(error).__name__}: {error}"
        out.ending = {"exit_code": 1, "state": "failed", "error": crash}
        raise
    finally:
        with stop_on_signals(threading.Event()):  # a late signal must not cut this short
            stream.end(**out.how_it_ended())
            stream.queue.drain()
            out.stream, out.before_asking = None, ()


@contextmanager
def recorded(
    jobs: Sequence[Job],
    out: Output,
    on_event: Listener | None = None,
    held: tuple[JobRecord, IO[bytes]] | None = None,
) -> Iterator[JobRecord | None]:
    """Keep the block's events in the job's record, draw them, and obey a request to cancel.

    A `SpotswarmError` goes to `out.errors`. An interrupted record of the same command is carried
    on, unless a background job passes the one that it has `held`.
    """
    listeners = (View(out).show, on_event and (lambda event: on_event(deepcopy(event))))
    with ExitStack() as stack:
        watchers = [stack.enter_context(closing(Queue(each))) for each in listeners if each]

        def pass_on(event: Json) -> None:
            for watcher in watchers:
                watcher.put(event)

        record, lock = held or _take(jobs) or (None, None)
        if record and lock:
            stack.enter_context(lock)
            for event in record.events(jobs[0].after) if jobs[0].after is not None else ():
                pass_on(event)
            stream = stack.enter_context(appending(record, pass_on, repeat_results=not held))
        else:
            stream = Stream(pass_on)
        out.before_asking = [stream.queue.drain, watchers[0].drain]
        with streaming(jobs, out, stream), _obeying(record, out) if record else nullcontext():
            yield record


@contextmanager
def appending(
    record: JobRecord, listener: Listener = lambda event: None, repeat_results: bool = False
) -> Iterator[Stream]:
    """A stream that goes on where the record ends. The caller holds the record's lock."""
    earlier, unwritten = record.events(), bytearray()
    uncopied, copy = list(earlier), None

    def keep(event: Json) -> None:
        nonlocal copy
        kept = event
        if event["event"] == "ended" and event["state"] not in FINAL:
            # The stream is over, but not the job, and a record ends only once.
            head = {key: event[key] for key in ("seq", "at", "job")}
            text = f"The job was {event['state']} here."
            kept = {"event": "log", **head, "text": text, "source": "spotswarm", "ending": event}
        unwritten.extend(json.dumps(kept).encode() + b"\n")
        with suppress(OSError):  # on a full disk, it is written with a later event
            del unwritten[: file.write(unwritten)]
        listener(event)
        uncopied.append(kept)
        # A command that is refused, or has nothing to do, leaves the store as it is.
        has_begun = any(each["event"] in ("trial_started", "machine") for each in uncopied)
        if not copy and has_begun and (cipher.is_on() or not record.encrypted):
            copy = BatchWriter(folder_in(record.store, record.id), _COPY_SECONDS)
        if copy:
            for each in uncopied:
                copy.add(each)
            uncopied.clear()

    with record.file.open("r+b", buffering=0) as file:
        file.truncate(file.seek(file.readall().rfind(b"\n") + 1))  # a kill may have torn a line
        known = (e for e in earlier if not (repeat_results and e["event"] == "result"))
        stream = Stream(keep, record.id, known, earlier[-1]["seq"] if earlier else 0, threaded=True)
        try:
            with closing(stream.queue):
                yield stream
        finally:
            if copy:
                copy.close()


def close(record: JobRecord, ending: Json, last_words: Teller = lambda stream: None) -> None:
    """End the stream of a job that has no process to do so. An interruption is marked only once."""
    if lock := record.hold():
        with lock, appending(record) as stream:
            last_words(stream)
            stream.queue.drain()
            if ending["state"] in FINAL or "ending" not in record.last_event():
                stream.end(**ending)


def follow(
    record: JobRecord, out: Output, after: int | None, catch_up: Teller = lambda stream: None
) -> None:
    """Show a job's events as they come, until it has ended or has no process.

    In that case, `catch_up` first records what has happened to the job since its process left.
    """

    def events() -> Iterator[Json]:
        tail, held_back = record.tail(), list[Json]()
        while True:
            if is_left := record.state() == "interrupted":
                close(record, record.last_event().get("ending", _ABANDONED), catch_up)
            news = held_back + next(tail)
            # The mark of an interruption ends this stream only if nothing follows it.
            held_back = [news.pop()] if news and "ending" in news[-1] else []
            yield from news
            if is_left and held_back:
                yield held_back[0]["ending"]
            time.sleep(POLL_SECONDS)

    goes_on = f"{record.id} goes on. To end it: spotswarm task=cancel run={record.id}"
    watch(events(), out, after or 0, record.id, goes_on)


def watch(events: Iterable[Json], out: Output, after: int, job: str, goes_on: str) -> None:
    """Show the events of a job that runs elsewhere, up to `ended`. Ctrl-C leaves it running."""
    try:
        with closing(View(out)) as view:
            for event in events:
                if event["event"] == "ended":  # whatever its `seq`, since it has the exit code
                    return view.show(event)
                if event["seq"] > after:
                    view.show(event)
    except KeyboardInterrupt:
        out.interrupt("detached", goes_on, job=job)
        raise


def _take(jobs: Sequence[Job]) -> tuple[JobRecord, IO[bytes]] | None:
    try:
        for record in reversed(JobRecord.unfinished(jobs)):
            if lock := record.hold():
                return record, lock
        lock = (record := JobRecord.create(jobs)).hold()
        return (record, lock) if lock else None
    except OSError as error:
        log.warning(f"task=status, logs and cancel will not know this job: {error}")
        return None


@contextmanager
def _obeying(record: JobRecord, out: Output) -> Iterator[None]:
    """A job stops itself when its record is marked, so no signal can reach a stranger."""
    done, worker = threading.Event(), threading.current_thread()

    def look() -> None:
        while not record.has("cancel"):
            if done.wait(POLL_SECONDS):
                return
        out.stop.set()
        if worker is threading.main_thread() and worker.ident:
            signal.pthread_kill(worker.ident, signal.SIGTERM)

    looker = threading.Thread(target=look, daemon=True)
    try:
        try:
            looker.start()
            yield
        finally:
            done.set()
            looker.join()
    except KeyboardInterrupt:
        if record.has("cancel"):
            _end_machines(record, out)
        raise


def _end_machines(record: JobRecord, out: Output) -> None:
    assert out.stream is not None
    out.stream.queue.drain()
    caller = launch_caller(out)
    try:
        for launch in record.launches():
            from runner.workflow.fetch import cancel_launch  # the ledger is slow to import

            ended, state = cancel_launch(launch.name, caller)
            caller.on_event(LaunchSeen(ended))
            if state == "held":
                out.warn(still_held(ended))
    except SpotswarmError as error:  # the job stays interrupted, to be cancelled again
        out.fail(error)
    else:
        out.interrupt("cancelled")
