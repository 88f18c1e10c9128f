"""Connects a trial that trains on Ray to its search.

Tune carries results from a trial to the search, but has no way back into a running trial. So the
search posts the rivals' scores and its wish to stop on a small actor, the board.
"""

import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from runner.search.algorithms.pruning import Rival
from runner.search.journal import Trial
from runner.search.messages import Link, Report, Unfinished
from runner.wording import left_out

_REPOST_SECONDS = 2.0  # an actor that was killed starts again empty
_LOG_SECONDS = 0.5  # for which a program's line may wait
_MOST_LINES = 1000  # in one report


class BoardActor:
    def __init__(self) -> None:
        # If the signal reaches every process, the trials must still be told to checkpoint.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        self._rivals: Mapping[int, Rival] = {}
        self._stopping = threading.Event()

    def post(self, rivals: Mapping[int, Rival], stopping: bool) -> None:
        self._rivals = rivals
        if stopping:
            self._stopping.set()

    def rivals(self) -> Mapping[int, Rival]:
        return self._rivals

    def wait_for_stop(self) -> None:
        self._stopping.wait()


class _Backlog:
    """The lines of a program that wait for the next report. Of too many, the newest are kept."""

    def __init__(self) -> None:
        self._lock, self._lines, self._count = threading.Lock(), deque[str](maxlen=_MOST_LINES), 0

    def add(self, lines: Sequence[str]) -> None:
        with self._lock:
            self._lines += lines
            self._count += len(lines)

    def take(self) -> tuple[str, ...]:
        with self._lock:
            lines, lost, self._count = tuple(self._lines), self._count - len(self._lines), 0
            self._lines.clear()
        return (left_out(lost), *lines) if lost else lines


class Board:
    """A handle on one search's board, which the trials get a copy of."""

    def __init__(self) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(BoardActor)
        self._actor = actor.options(max_concurrency=2, scheduling_strategy=here).remote()
        self._stop = self._actor.wait_for_stop.remote()  # it holds one of the two threads
        self._posted: object = None
        self._repost_at = 0.0

    def post(self, rivals: Mapping[int, Rival], stopping: bool) -> None:
        """Return once every trial can read these."""
        if (rivals, stopping) != self._posted or time.monotonic() > self._repost_at:
            ray.get(self._actor.post.remote(rivals, stopping))
            self._posted, self._repost_at = (rivals, stopping), time.monotonic() + _REPOST_SECONDS

    def close(self) -> None:
        self.post({}, stopping=True)
        ray.get(self._stop)  # Ray would print a warning for an unanswered call
        ray.kill(self._actor)

    def follow(
        self, train: Callable[[Link], Trial | Unfinished]
    ) -> Iterator[Report | Trial | Unfinished]:
        """Run `train` in a thread, and yield its reports and then its end.

        `tune.report` blocks until the search has answered, and training must not wait for that.
        """
        events, backlog = SimpleQueue[Report | Trial | Unfinished | BaseException](), _Backlog()

        def run() -> None:
            try:
                stopping = self._stop.future().done
                events.put(train(Link(events.put, self._rivals, stopping, backlog.add)))
            except BaseException as error:
                events.put(error)

        threading.Thread(target=run, daemon=True).start()
        report = Report()
        while True:
            try:
                event = events.get(timeout=_LOG_SECONDS)
            except Empty:
                event = None
            report = event if isinstance(event, Report) else report
            if (lines := backlog.take()) or event is report:
                yield replace(report, log=lines)
            if not isinstance(event, Report | None):
                break
        if isinstance(event, BaseException):
            raise event
        yield event

    def _rivals(self) -> Mapping[int, Rival]:
        while not (rivals := ray.get(self._actor.rivals.remote())):
            time.sleep(_REPOST_SECONDS)
        return dict(rivals)
