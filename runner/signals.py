"""Ctrl-C, SIGTERM and a closed terminal all mean the same: save the work, and exit with 130."""

import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from runner.errors import Stopped

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ECHO_SECONDS = 0.3  # `timeout` and other wrappers pass a signal on, so that it comes twice


def stop_on_signals(stop: threading.Event) -> AbstractContextManager[None]:
    """Within the block, a signal sets `stop`. A second Ctrl-C does not wait for the checkpoints."""

    first = -math.inf

    def handle(number: int) -> None:
        nonlocal first
        if not stop.is_set():
            first = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > first + _ECHO_SECONDS:
            raise KeyboardInterrupt
        stop.set()

    return _handling(handle)


@contextmanager
def stop_at_once(stopping: Callable[[], bool] = lambda: False) -> Iterator[None]:
    """For work that has nothing to save: a signal raises `Stopped`, as does an earlier request."""
    raised = False

    def handle(number: int) -> None:
        nonlocal raised
        # `timeout` signals both the process and its group. The second must not cut the clean-up.
        if not raised or number == signal.SIGINT:
            raised = True
            raise Stopped

    with _handling(handle):
        if stopping():
            raise Stopped
        yield


@contextmanager
def _handling(handle: Callable[[int], None]) -> Iterator[None]:
    terminals = [stream for stream in (1, 2) if os.isatty(stream)]

    def on_signal(number: int, frame: object) -> None:
        for stream in terminals if number == signal.SIGHUP else ():
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)  # or each write would fail
        handle(number)

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    ours = (number for number in numbers if not (number == signal.SIGHUP and under_nohup))
    before = {number: signal.signal(number, on_signal) for number in ours}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
