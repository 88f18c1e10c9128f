"""One job, run again and again under faults, with the oracle looking on."""

import itertools
import re
import time
from contextlib import suppress

import psutil

from runner.store.files import Store
from tests.chaos.command import PATIENCE_SECONDS, Command, Lost
from tests.chaos.oracle import Oracle

_TOO_BUSY = "Ray did not start"  # Ray allows itself 30 s, however loaded the machine is


class Missed(Exception):
    """The fault did not strike, so it does not count."""


class Victim:
    def __init__(self, job, folder, stores, environment, on_ray=False):
        self.folder, self.environment = folder, environment
        self._job, self._on_ray = [*job, "output=json"], on_ray
        self._stores = (Store.at(f"{stores}/{number}") for number in itertools.count())
        plain = {name: value for name, value in environment.items() if name != "LD_PRELOAD"}
        alone = Command([*self._job, "store=undisturbed"], folder, plain, on_ray=False)
        self.undisturbed = alone.answer().record
        self.command = None
        self.excused = 0  # trials whose last copy a fault destroyed
        self.begin_anew()

    def begin_anew(self):
        """Leave this run for one in an empty store."""
        if self.command:
            self.command.kill()
            for process in self.command.family():
                with suppress(psutil.Error):
                    process.kill()
        self.store, self.command, self.finished = next(self._stores), None, False
        self.run = self.store / self.undisturbed["run_id"]
        self.oracle = Oracle(self.store, self.undisturbed)

    def start(self):
        if self.command is None:
            self.oracle.before_command()
            args = [*self._job, f"store={self.store.root}"]
            self.command = Command(args, self.folder, self.environment, self._on_ray)
        return self.command

    def advance(self, changes=1, until=""):
        """Hold an unfinished run after so many changes whose paths match. Returns the last path."""
        if self.finished:
            self.begin_anew()
        command = self.start()
        paths = self._checkpoints(command) if self._on_ray else iter(command.step, None)
        matching = (path for path in map(self.oracle.saw, paths) if re.search(until, path))
        if path := next(itertools.islice(matching, changes - 1, None), None):
            return path
        self.end()
        raise Missed

    def end(self, may_stop=False, answer=None, signalled=False):
        """Wait for the command to end, and have the oracle judge it."""
        answer = answer or self.start().answer()
        self.command = None
        self.oracle.after_command(answer, may_stop or _TOO_BUSY in answer.err, signalled)
        self.finished = answer.code == 0
        return answer

    def kill(self):
        self.command.kill()
        if self.end().code == 0:
            raise Missed

    def finish(self):
        for _ in range(3):
            if self.finished or _TOO_BUSY not in self.end().err:
                break
        if not self.finished:
            raise Lost("The command does not finish.")

    def excuse(self, number):
        self.oracle.excuse(number)
        self.excused += 1

    def _checkpoints(self, command):
        """Ray's workers cannot be held, so their checkpoints are watched from outside."""

        def whole():
            return {n for n in self.run.list(recursive=True) if re.search("checkp.*manifest", n)}

        known, deadline = whole(), time.monotonic() + PATIENCE_SECONDS
        while command.alive:
            if time.monotonic() > deadline:
                raise Lost("The command hangs.")
            time.sleep(0.02)
            new = whole() - known
            known |= new
            for name in new:
                self.oracle.saw(name)
            yield from new
