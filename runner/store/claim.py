"""One process at a time works on a run.

To claim a run is to create `claims/<n>.json`, for the next n, with a conditional write. That n is
the attempt's number. The holder then rewrites the file every few seconds to show that it lives.
"""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import psutil

from runner.errors import DamagedError, SpotswarmError, StoreError
from runner.store.files import Store

FORMAT = 1
LEASE_SECONDS = 30.0
_BEATS_PER_LEASE = 6
_given_up: set[str] = set()  # the tokens of this process's past claims


class ClaimError(SpotswarmError):
    """Another process works on the run."""


@dataclass(frozen=True)
class Holder:
    """The process that made a claim."""

    token: str
    host: str
    system: str  # equal for two processes only if each can see the other's pid
    pid: int
    born: float  # tells the process from a later one with the same pid
    root: str  # a copy of the store has the claim, but not its holder
    began: float
    seen: float
    released: bool = False


@dataclass(frozen=True)
class Claim:
    attempt: int
    lost: threading.Event  # another process took us for dead, and has the run now


@contextmanager
def claimed(run: Store, lease: float = LEASE_SECONDS) -> Iterator[Claim]:
    """Hold a run for the block, or raise ClaimError if a living process holds it."""
    folder = run / "claims"
    now, pid, token = time.time(), os.getpid(), uuid.uuid4().hex
    me = Holder(token, socket.gethostname(), _system(), pid, _born(pid), run.root, now, now)
    while True:
        last = last_attempt(run)
        if last and (holder := living_holder(run, last, lease)):
            raise ClaimError(
                f"Process {holder.pid} on {holder.host} is working on {run.root}. "
                "Wait for it or stop it; the same command then carries on."
            )
        if folder.create_record(_name(last + 1), FORMAT, asdict(me)):
            break
    claim, done = Claim(last + 1, threading.Event()), threading.Event()

    def beat(released: bool = False) -> None:
        # If the store is away, the work's own next write reports it.
        with suppress(StoreError):
            state = replace(me, seen=time.time(), released=released)
            folder.write_record(_name(claim.attempt), FORMAT, asdict(state))
            if last_attempt(run) > claim.attempt:
                claim.lost.set()

    def keep_beating() -> None:
        while not done.wait(lease / _BEATS_PER_LEASE):
            beat()

    heart = threading.Thread(target=keep_beating, daemon=True)
    heart.start()
    try:
        yield claim
    finally:
        done.set()
        heart.join()
        _given_up.add(me.token)
        beat(released=True)


def last_attempt(run: Store) -> int:
    """The number of the latest claim; 0 if there is none."""
    numbers = (name.removesuffix(".json") for name in (run / "claims").list())
    return max((int(number) for number in numbers if number.isdigit()), default=0)


def attempts(run: Store) -> list[Holder]:
    """Who has worked on the run, and when; oldest first."""
    return [holder for n in range(1, last_attempt(run) + 1) if (holder := _read(run, n))]


def living_holder(run: Store, attempt: int, lease: float = LEASE_SECONDS) -> Holder | None:
    """Who works on the run under that attempt. Telling may take up to a lease."""
    holder = _read(run, attempt)
    if holder is None or holder.released:
        return None
    if holder.system == _system():
        if abs(_born(holder.pid) - holder.born) > 1:
            return None
        if holder.token in _given_up:
            return None  # the store was away when we tried to release it
        if holder.root == run.root:
            return holder
    # Its clock and ours may differ: so watch for one beat at least, and for a lease at most.
    left = holder.seen + lease - time.time()
    deadline = time.monotonic() + min(lease, max(left, 1.5 * lease / _BEATS_PER_LEASE))
    while time.monotonic() < deadline:
        time.sleep(lease / 60)
        latest = _read(run, attempt)
        if latest != holder:
            return None if latest is None or latest.released else latest
    return None


def _read(run: Store, attempt: int) -> Holder | None:
    try:
        body = (run / "claims").read_record(_name(attempt), FORMAT)
    except DamagedError:
        return None  # a holder that lives will see our claim and stop
    return None if body is None else Holder(**body)


def _name(attempt: int) -> str:
    return f"{attempt:04d}.json"


def _system() -> str:
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return f"{socket.gethostname()} {uuid.getnode()}"


def _born(pid: int) -> float:
    """Seconds from boot to the start of a process, which no clock change moves; -inf if dead."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return process.create_time() - psutil.boot_time()
    return float("-inf")
