"""Makes JSON events safe to show, numbers them, and passes each on once."""

import math
import re
import threading
import time
from collections.abc import Iterable, Mapping
from queue import SimpleQueue
from typing import Any

from runner.credentials import redact
from runner.events import Json, Listener
from runner.wording import left_out

LINES_AT_ONCE, LINES_A_SECOND, LONGEST_LINE = 2000, 10, 1000
_LONGEST_ERROR = 4000
_NOTICE_SECONDS = 10  # between two notices of lines that were left out
# A terminal would obey these.
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e]")


class Stream:
    """Carries on after `seq`, where a job's record has the `earlier` events already."""

    def __init__(
        self,
        listener: Listener,
        job: str | None = None,
        earlier: Iterable[Json] = (),
        seq: int = 0,
        threaded: bool = False,
    ) -> None:
        self._listener, self.job, self._began = listener, job, time.monotonic()
        self._seq, self._seen, self._reached = seq, set[object](), dict[str, int]()
        self._allowances: dict[tuple[str, bool], _Allowance] = {}
        self._costs: dict[str | None, float] = {}
        self._cancelled = False  # its launch was
        for event in earlier:
            self._is_new(event)
        self.queue = Queue(self._publish, threaded)

    def emit(self, event: str, /, **fields: Any) -> None:
        is_relayed_text = "origin" in fields and event in ("log", "warning")
        if is_relayed_text or fields.get("source") == "program":
            if not self._is_allowed(fields):
                return
            # Secrets are hidden before the cut, which could leave half of one.
            fields["text"] = printable(fields["text"][: 10 * LONGEST_LINE])[:LONGEST_LINE]
        self.queue.put({"event": event, **fields})

    def end(self, exit_code: int, state: str, error: str | None = None, **more: Any) -> None:
        self.tell_left_out()
        self.queue.drain()
        if not self._costs and self.job and state in ("done", "failed"):
            self.emit("cost", usd=0.0, launch=None, reserved_usd=0.0)
        ending = {
            "exit_code": exit_code,
            "state": "cancelled" if self._cancelled and state == "failed" else state,
            "error": error and printable(error)[:_LONGEST_ERROR],
            "seconds": round(time.monotonic() - self._began, 3),
            "cost_usd": sum(self._costs.values(), 0.0),
        }
        self.emit("ended", **{"report": None} | more | ending)

    def _is_allowed(self, fields: Json) -> bool:
        source, relayed = fields.get("source", "warning"), "origin" in fields
        # A rented machine keeps the limit itself, and its notices need room too.
        allowance = self._allowances.get((source, relayed)) or _Allowance(1 + relayed)
        self._allowances[source, relayed] = allowance
        if not allowance.take(fields.get("sent_at") or time.time()):
            return False
        if allowance.clock > allowance.told + _NOTICE_SECONDS:
            self.tell_left_out()
        return True

    def tell_left_out(self) -> None:
        for (source, _), allowance in self._allowances.items():
            if allowance.refused:
                whose = "program" if source == "program" else "machine"
                notice = {"event": "log", "text": left_out(allowance.refused), "source": whose}
                self.queue.put(notice)
                allowance.refused, allowance.told = 0, allowance.clock

    def _publish(self, fields: Json) -> None:
        if self._is_new(fields):
            self._seq += 1
            head = {"seq": self._seq, "at": round(time.time(), 3), "job": self.job}
            # The head is printed first, and replaces that of an `ended` which is told again.
            self._listener({"event": None} | head | printable(fields) | head)

    def _is_new(self, event: Json) -> bool:
        """A process that carries a job on says again much of what the one before it said."""
        if origin := event.get("origin"):
            name, number = origin
            if number <= self._reached.get(name, 0):
                return False
            self._reached[name] = number
        match kind := event["event"]:
            case "cost":
                before = self._costs.get(event["launch"])
                self._costs[event["launch"]] = event["usd"]
                return bool(before != event["usd"])
            case "trial_started" | "epoch" | "trial_ended":
                step = event["epoch"] if kind == "epoch" else event.get("status")
                key: object = (kind, event["run_id"], event["member"], event["trial"], step)
            case "machine":
                self._cancelled |= event.get("outcome") == "cancelled"
                key = (event["launch"], event["kind"], event["text"], event.get("since"))
            case "result" if "number" in event:
                key = (event["number"], "error" in event["record"])
            case _:
                return True
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new


class _Allowance:
    """A token bucket. It goes by when a line was written, so a backlog is no flood."""

    def __init__(self, scale: int) -> None:
        self._most, self._rate = scale * LINES_AT_ONCE, scale * LINES_A_SECOND
        self._left, self.clock, self.told, self.refused = float(self._most), 0.0, 0.0, 0

    def take(self, now: float) -> bool:
        self._left = min(self._most, self._left + max(0.0, now - self.clock) * self._rate)
        self.clock, allowed = max(now, self.clock), self._left >= 1
        self._left -= allowed
        self.refused += not allowed
        return allowed


class Queue:
    """Calls a listener in order, from a thread of its own, so that nobody waits for it.

    What the listener raises is kept for `close`.
    """

    def __init__(self, listener: Listener, threaded: bool = True) -> None:
        self._listener, self._items = listener, SimpleQueue[Json | threading.Event | None]()
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._work, daemon=True) if threaded else None
        self.put: Listener = self._items.put if threaded else listener
        if self._thread:
            self._thread.start()

    def drain(self) -> None:
        if self._thread:
            self._items.put(done := threading.Event())
            done.wait()

    def close(self) -> None:
        if self._thread:
            self._items.put(None)
            self._thread.join()
        if self._error:
            raise self._error

    def _work(self) -> None:
        while (item := self._items.get()) is not None:
            try:
                item.set() if isinstance(item, threading.Event) else self._listener(item)
            except BaseException as error:
                self._error = self._error or error


def printable(value: Any) -> Any:
    """JSON has no NaN or infinity; they become null. Secrets and control characters go."""
    if isinstance(value, Mapping):
        return {_CONTROL.sub("", str(key)): printable(item) for key, item in value.items()}
    if isinstance(value, str):
        return redact(_CONTROL.sub("", value))
    if isinstance(value, list | tuple):
        return [printable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
