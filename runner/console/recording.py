"""Turns all that a command says into one stream of events, which always closes with `ended`."""

import json
import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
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
_ABANDONED = "No process is working on it. The same command carries on from here."
log = logging.getLogger(__name__)


def streaming(
    jobs: Sequence[Job], out: Output, job: str | None = None
) -> AbstractContextManager[None]:
    """For a command that leaves no record."""
    return _told(jobs, out, Stream(View(out).show, job))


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

        def watch(event: Json) -> None:
            for watcher in watchers:
                watcher.put(event)

        record, lock = held or _take(jobs) or (None, None)
        if record and lock:
            stack.enter_context(lock)
            for event in record.events(jobs[0].after) if jobs[0].after is not None else ():
                watch(event)
            stream = stack.enter_context(appending(record, watch, repeat_results=not held))
        else:
            stream = Stream(watch)
        out.before_asking = [stream.queue.drain, watchers[0].drain]
        with _told(jobs, out, stream), _obeying(record, out):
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
        if not copy and has_begun and (cipher.is_on() or not record.about["encrypted"]):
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


def follow(record: JobRecord, out: Output, after: int = 0) -> None:
    """Show a job's events as they come, until it has ended or has no process."""
    try:
        _follow(record, View(out), after)
    except KeyboardInterrupt:
        text = f"{record.id} goes on. To end it: spotswarm task=cancel run={record.id}"
        out.interrupt("detached", text, job=record.id)
        raise


def _follow(record: JobRecord, view: View, after: int) -> None:
    reader, events = record.reader(after), list[Json]()
    with closing(view):
        while True:
            state = record.state()
            events += reader.news()
            if state == "interrupted" and (lock := record.hold()):
                with lock:
                    if "ending" not in record.last_event():
                        with appending(record) as stream:
                            stream.end(INTERRUPTED, state, _ABANDONED)
                    events += reader.news()
                    stopped = record.last_event()
            else:
                stopped = record.last_event() if state in FINAL else {}
            # The mark of an interruption ends this stream only if nothing follows it.
            held_back = [events.pop()] if events and "ending" in events[-1] else []
            for event in events:
                view.show(event)
                if event["event"] == "ended":
                    return
            if stopped:
                return view.show(stopped.get("ending", stopped))
            events = held_back
            time.sleep(POLL_SECONDS)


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
def _told(jobs: Sequence[Job], out: Output, stream: Stream) -> Iterator[None]:
    out.stream = stream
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
def _obeying(record: JobRecord | None, out: Output) -> Iterator[None]:
    """A job stops itself when its record is marked, so no signal can reach a stranger."""
    done, worker = threading.Event(), threading.current_thread()

    def look(record: JobRecord) -> None:
        while not record.has("cancel"):
            if done.wait(POLL_SECONDS):
                return
        out.stop.set()
        if worker is threading.main_thread() and worker.ident:
            signal.pthread_kill(worker.ident, signal.SIGTERM)

    if record is None:
        yield
        return
    looker = threading.Thread(target=look, args=(record,), daemon=True)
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
