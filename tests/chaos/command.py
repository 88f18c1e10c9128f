"""One spotswarm command in a process of its own, which waits after each change to the store."""

import json
import multiprocessing
import os
import sys
import threading
import time
import traceback
import uuid
from multiprocessing.connection import Connection
from pathlib import Path

from sqlalchemy import Engine, event

from runner import cli
from runner.ledger.home import home
from runner.reaper import marked
from runner.store.files import Store
from tests.drive import Answer, without_ray

PATIENCE_SECONDS = 600
LEAVING_SECONDS = 30
_MARK = "SPOTSWARM_CHAOS"
_CRASHED = 70
_FORKS = multiprocessing.get_context("forkserver")


class Lost(Exception):
    """The product broke a promise."""


def preload():
    _FORKS.set_forkserver_preload([__name__, "tests.chaos.warm"])


class Command:
    def __init__(self, args, folder, environment, on_ray):
        self.mark = {_MARK: uuid.uuid4().hex}  # in the environment of all that it starts
        self._logs = folder / "logs" / f"{time.monotonic_ns()}"
        self._logs.mkdir(parents=True)
        (self._logs / "seen").touch()
        self._line, theirs = _FORKS.Pipe()
        order = {"args": args, "folder": str(folder), "logs": str(self._logs), "on_ray": on_ray}
        environment = environment | self.mark
        self._process = _FORKS.Process(target=_start, args=(order, environment, theirs))
        self._process.daemon = True
        self._process.start()
        theirs.close()
        self._waiting = False
        self.clock = None  # what its clock said at its last change

    def step(self):
        """Let it make one more change to the store. The path, or None if it has ended."""
        try:
            if self._waiting:
                self._line.send(None)
            if not self._line.poll(PATIENCE_SECONDS):
                raise Lost("The command hangs.")
            path, self.clock = self._line.recv()
        except (EOFError, OSError):
            return None
        self._waiting = True
        return path

    def release(self):
        """Let it go on to its next change, without waiting for that."""
        if self._waiting:
            self._waiting = False
            self._line.send(None)

    @property
    def alive(self):
        return self._process.is_alive()

    def kill(self):
        self._process.kill()

    def signal_group(self, number):
        os.killpg(self._process.pid, number)

    def answer(self):
        while self.step():
            pass
        self._process.join(PATIENCE_SECONDS)
        if self.alive:
            raise Lost("The command hangs.")
        deadline = time.monotonic() + LEAVING_SECONDS
        while left := self.family():
            if time.monotonic() > deadline:
                raise Lost(f"It left processes behind: {left}")
            time.sleep(0.1)
        texts = ((self._logs / name).read_text(errors="replace") for name in ("out", "err"))
        return Answer(self._process.exitcode, *texts)

    def has_seen(self, text):
        """Whether it has read that path, or had that error from its ledger."""
        return text in (self._logs / "seen").read_text().splitlines()

    def family(self):
        """The living processes that it started, however they have been orphaned since."""
        return [p for p in marked(_MARK, self.mark[_MARK]) if p.pid != self._process.pid]


def _start(order, environment, line):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    if "LD_PRELOAD" in environment:  # which only a new program obeys
        os.set_inheritable(line.fileno(), True)
        words = [sys.executable, "-m", __name__, json.dumps(order), str(line.fileno())]
        os.chdir(Path(__file__).parents[2])
        os.execv(words[0], words)
    _carry_out(order, line)


def _carry_out(order, line):
    logs = Path(order["logs"])
    os.chdir(order["folder"])
    os.set_inheritable(line.fileno(), False)
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(logs / name, os.O_WRONLY | os.O_CREAT), number)
    _witness(logs / "seen")
    if not order["on_ray"]:
        without_ray().start()
        _wait_after_changes(line)
    try:
        code = cli.main(order["args"])
    except BaseException:
        traceback.print_exc()
        code = _CRASHED
    sys.exit(code)


def _witness(file):
    def note(text):
        with file.open("a") as seen:
            seen.write(f"{text}\n")

    def noted_read(store, name):
        note(f"{store.root}/{name}")
        return read(store, name)

    read, Store.read_as_stored = Store.read_as_stored, noted_read
    event.listen(Engine, "handle_error", lambda context: note(context.original_exception))

    @event.listens_for(Engine, "connect")
    def give_up_sooner(connection, record):
        connection.execute("PRAGMA busy_timeout = 200")


def _wait_after_changes(line):
    def waiting(change):
        def changed(store, name, *rest):
            result = change(store, name, *rest)
            is_main = threading.current_thread() is threading.main_thread()  # and no heartbeat
            if is_main and not store.root.startswith(str(home())):
                line.send((f"{store.root}/{name}", time.time()))
                line.recv()
            return result

        return changed

    for name in ("write", "upload", "create_record", "delete"):
        setattr(Store, name, waiting(getattr(Store, name)))


if __name__ == "__main__":
    _carry_out(json.loads(sys.argv[1]), Connection(int(sys.argv[2])))
