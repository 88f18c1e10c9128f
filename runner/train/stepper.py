"""What steps trainers: the caller's own thread for one trial, or one thread for a whole card."""

import queue
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch

from runner.train.device import private_randomness, tensor_cores

T = TypeVar("T")
# Work on a device. It yields where it would wait, and goes on once all that it queued is done.
Work: TypeAlias = Generator[None, None, T]
RunWork: TypeAlias = Callable[[Work[Any]], Any]  # takes work to its end, and gives its result

_IDLE_SECONDS = 1e-4
_spare_streams: list[torch.cuda.Stream] = []  # torch rotates through 32, whichever are in use


class Stepper:
    """Does a trial's work in the thread that asks for it."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    @contextmanager
    def lane(self) -> Iterator[RunWork]:
        """One trial's way to the device, with a stream of its own."""
        stream = None
        if self.device.type == "cuda":
            with suppress(IndexError):
                stream = _spare_streams.pop()
            stream = stream or torch.cuda.Stream()
        try:
            yield lambda work: self._run(work, stream)
        finally:
            if stream is not None:
                _spare_streams.append(stream)

    def call(self, function: Callable[[], T]) -> T:
        """Run `function` in the thread that steps."""

        def work() -> Work[T]:
            yield
            return function()

        return self._run(work(), None)

    def _run(self, work: Work[T], stream: torch.cuda.Stream | None) -> T:
        task = _Task(work, stream, Future())
        with private_randomness(self.device), tensor_cores():
            while not task.result.done():
                task.advance()
        result: T = task.result.result()
        return result


class SharedStepper(Stepper):
    """Does the work of many trials in turn, in one thread that lasts as long as the process.

    Each trial has a thread of its own for all that is slow and needs no device: the store, and
    waiting for rivals. So only this one touches CUDA and torch's global state, and needs no locks.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._arrivals: queue.SimpleQueue[_Task] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="stepper", daemon=True).start()

    def _run(self, work: Work[T], stream: torch.cuda.Stream | None) -> T:
        task = _Task(work, stream, Future())
        self._arrivals.put(task)
        result: T = task.result.result()
        return result

    def _serve(self) -> None:
        while True:
            tasks = [self._arrivals.get()]
            with tensor_cores():
                while tasks:
                    ready = [task for task in tasks if task.ready()]
                    for task in ready:
                        task.advance()
                    if not ready:
                        time.sleep(_IDLE_SECONDS)
                    tasks = [task for task in tasks if not task.result.done()]
                    while not self._arrivals.empty():
                        tasks.append(self._arrivals.get())


@dataclass(frozen=True)
class _Task:
    work: Work[Any]
    stream: torch.cuda.Stream | None
    result: Future[Any]

    def ready(self) -> bool:
        with suppress(RuntimeError):  # the device has failed, as the work itself will find
            return self.stream is None or bool(self.stream.query())
        return True

    def advance(self) -> None:
        try:
            if self.stream is None:
                next(self.work)
            else:
                self.stream.synchronize()
                with torch.cuda.stream(self.stream):
                    next(self.work)
        except StopIteration as end:
            self.result.set_result(end.value)
        except BaseException as error:
            self.result.set_exception(error)
