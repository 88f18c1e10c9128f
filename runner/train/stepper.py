"""Which thread queues a trial's work on the device: its own, or one for the whole card."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar

import torch

from runner.train.device import limit_memory, private_randomness, within_free_memory

T = TypeVar("T")
# Queues work on a device in turns, with a yield after each. A turn begins once the device has done
# all but the one before it, so the device has work meanwhile. The result comes when all is done.
Work: TypeAlias = Generator[None, None, T]

_IDLE_SECONDS = 1e-4
_spare_streams: list[torch.cuda.Stream] = []  # torch rotates through 32, whichever are in use


class Stepper:
    """Does a trial's work in the thread that asks for it."""

    shared = False

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @contextmanager
    def lane(self) -> Iterator["Lane"]:
        """A trial's access to the device, with a CUDA stream, for as long as it trains."""
        if self.device.type != "cuda":
            yield Lane(self, None)
            return
        try:
            stream = _spare_streams.pop()
        except IndexError:
            stream = torch.cuda.Stream()
        try:
            with self._memory_limit():
                yield Lane(self, stream)
        finally:
            _spare_streams.append(stream)

    def call(self, function: Callable[[], T]) -> T:
        """Run `function` in the thread that steps."""
        return Lane(self, None).call(function)

    def run(self, work: Work[T], stream: torch.cuda.Stream | None) -> T:
        task = _Task(work, stream)
        with private_randomness(self.device):
            while not task.result.done():
                if not task.try_turn():
                    time.sleep(_IDLE_SECONDS)
        result: T = task.result.result()
        return result

    def _memory_limit(self) -> AbstractContextManager[None]:
        return within_free_memory()


class SharedStepper(Stepper):
    """Does the work of many trials in turn, in one thread that lasts as long as the process.

    Only this thread launches kernels and touches torch's global state, so it needs no locks. Each
    trial has a thread of its own for the rest: fetching results, scoring, the store and its rivals.
    """

    shared = True

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._arrivals: queue.SimpleQueue[_Task] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="stepper", daemon=True).start()

    def run(self, work: Work[T], stream: torch.cuda.Stream | None) -> T:
        task = _Task(work, stream)
        self._arrivals.put(task)
        result: T = task.result.result()
        return result

    def _memory_limit(self) -> AbstractContextManager[None]:
        self.call(limit_memory)  # anew for each trial, since other programs come and go
        return nullcontext()

    def _serve(self) -> None:
        while True:
            self._finish([self._arrivals.get()])

    def _finish(self, tasks: list["_Task"]) -> None:
        """Fair queueing: of the tasks that are ready, the one that has had the least of this
        thread's time goes next. So slow, eager steps take only the time that replays leave."""
        virtual_time = 0.0  # at which new tasks join
        while tasks:
            tasks.sort(key=attrgetter("seconds"))
            for task in tasks:
                had = task.seconds
                if task.try_turn():
                    virtual_time = max(virtual_time, had)
                    break
            else:
                time.sleep(_IDLE_SECONDS)
            if task.result.done():
                tasks.remove(task)
            while not self._arrivals.empty():
                tasks.append(self._arrivals.get())
                tasks[-1].seconds = virtual_time


@dataclass(frozen=True)
class Lane:
    """A stepper as one trial sees it. On a CUDA card the trial has a stream of its own."""

    stepper: Stepper
    stream: torch.cuda.Stream | None

    def run(self, work: Work[T]) -> T:
        return self.stepper.run(work, self.stream)

    def call(self, function: Callable[[], T]) -> T:
        """`run`, for work that takes one turn."""

        def work() -> Work[T]:
            yield from ()
            return function()

        return self.run(work())

    def aside(self, function: Callable[[], T]) -> T:
        """Run `function` in the caller's thread, where it holds up no other trial. It may copy
        finished results from the device, but must launch no kernel and draw no random number."""
        if self.stepper.device.type == "mps":  # Apple's GPUs must be used from one thread
            return self.call(function)
        with _using(self.stream):
            return function()


class _Task:
    """Work under way. Any error goes to its result, and so never ends the stepper's thread."""

    def __init__(self, work: Work[Any], stream: torch.cuda.Stream | None) -> None:
        self.result: Future[Any] = Future()
        self.seconds = 0.0  # that its turns have taken
        self._work, self._stream = work, stream
        self._turn_ends: deque[torch.cuda.Event] = deque(maxlen=2)
        self._deliver: Callable[[], None] | None = None  # sets the result, once the work has ended

    def try_turn(self) -> bool:
        """Take the next turn, unless it has to wait for the device."""
        try:
            if not self._ready():
                return False
            if self._deliver:
                self._deliver()
            else:
                self._take_turn()
        except StopIteration as end:
            self._deliver = partial(self.result.set_result, end.value)
        except BaseException as error:
            self.result.set_exception(error)
        return True

    def _ready(self) -> bool:
        if self._stream is None:
            return True
        # Work that failed may have left kernels running, so the first turn waits for all too.
        if self._deliver or not self._turn_ends:
            return bool(self._stream.query())
        return len(self._turn_ends) == 1 or bool(self._turn_ends[0].query())

    def _take_turn(self) -> None:
        began = time.perf_counter()
        try:
            with _using(self._stream):
                next(self._work)
        finally:
            self.seconds += time.perf_counter() - began
        if self._stream is not None:
            self._turn_ends.append(self._stream.record_event())


@contextmanager
def _using(stream: torch.cuda.Stream | None) -> Iterator[None]:
    """Make a stream current. `torch.cuda.stream` is slower, and starts CUDA even for None."""
    if stream is None:
        yield
        return
    before = torch.cuda.current_stream(stream.device_index)
    torch.cuda.set_stream(stream)
    try:
        yield
    finally:
        torch.cuda.set_stream(before)
