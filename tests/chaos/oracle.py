"""What must hold of a run, whatever happens to it. It reads the files, and not through Journal."""

import json
import re
import signal
from contextlib import suppress
from pathlib import Path

from runner.errors import DamagedError
from runner.store.files import unseal
from tests.chaos.command import Lost

_ANY_FORMAT = 10**6
_CHECKPOINT = re.compile(r"(trials/(\d+)-\w+/checkpoints/\d+-(\d+))/manifest\.json")
_OUTCOME = ("params", "status", "objective", "steps")


class Oracle:
    def __init__(self, store, undisturbed):
        self._store, self._undisturbed = store, undisturbed
        self.ended = {}  # each trial's record, as it was first seen
        self._seen = {}  # the step of each trial's newest checkpoint ever, even if it has gone
        self._saved = {}  # the same, as it stood at the last start

    def saw(self, path):
        """Remember a file that was written, if it completes a checkpoint. Returns the path."""
        if found := _CHECKPOINT.search(path):
            number = int(found[2])
            self._seen[number] = max(self._seen.get(number, 0), self._step_of(found))
        return path

    def _step_of(self, checkpoint):
        """A program's checkpoints are numbered in turn, and its steps are its epochs."""
        if self._undisturbed.get("model") != "program":
            return int(checkpoint[3])
        with suppress(DamagedError, ValueError):
            state = (self._store / self._undisturbed["run_id"] / checkpoint[1]).read("state.json")
            return len(json.loads(state or "")["epochs"])
        return 0

    def damaged(self, name):
        """A fault harmed this file. If it is a checkpoint's, only those still whole count."""
        if found := re.match(r"trials/(\d+)-\w+/checkpoints/", name):
            self._seen.pop(int(found[1]), None)

    def before_command(self):
        self._look_at_checkpoints()
        self._saved = dict(self._seen)

    def after_command(self, answer, may_stop, signalled=False):
        if "Traceback" in answer.out + answer.err:
            raise Lost(f"It printed a traceback:\n{answer.err}")
        if signalled and answer.code not in (0, 130):
            raise Lost(f"A signal made it exit with {answer.code}:\n{answer.err}")
        if not signalled and answer.code not in (0, -signal.SIGKILL):
            if not may_stop:
                raise Lost(f"It stopped with no fault in its way:\n{answer.err}")
            advises = re.search(r"^Error.*repeat the command", answer.err, re.I | re.M | re.S)
            if answer.code != 1 or not advises:
                raise Lost(f"It exited with {answer.code} and no clear message:\n{answer.err}")
        self._look_at_checkpoints()
        self._look_at_journal()
        if answer.code == 0:
            self._check_result(answer.record)

    def excuse(self, number):
        """A fault destroyed the last copy of this trial's record or weights. It may run again."""
        self.ended.pop(number, None)
        self._seen.pop(number, None)

    def _look_at_checkpoints(self):
        for run, name in self._files():
            if (found := _CHECKPOINT.fullmatch(name)) and is_whole(run / found[1]):
                self.saw(name)

    def _look_at_journal(self):
        now = {}
        for run, name in self._files():
            with suppress(DamagedError):
                if "-ended-" in name and (trial := run.read_record(name, _ANY_FORMAT)):
                    now.setdefault(trial["number"], []).append(trial)
        for number in self.ended.keys() - now.keys():
            raise Lost(f"Trial {number} had finished, and its record is gone.")
        for number, records in now.items():
            saved, began = self._saved.get(number, 0), records[0]["resumed_step"]
            if number not in self.ended and began < saved:
                raise Lost(f"Trial {number} had saved step {saved}, yet went back to {began}.")
            # A record holds the seconds that its training took, which no repeat would match.
            first = self.ended.setdefault(number, records[0])
            if any(record != first for record in records):
                raise Lost(f"Trial {number} had finished, and was trained again.")

    def _check_result(self, record):
        trials, expected = record["trials"], self._undisturbed
        if [trial["seconds"] for trial in trials] != [
            self.ended[number]["seconds"] for number in sorted(self.ended)
        ]:
            raise Lost("The result does not hold the trials that finished.")
        if _outcomes(trials) != _outcomes(expected["trials"]):
            raise Lost(f"The trials are not those of an undisturbed run: {_outcomes(trials)}")
        if _model_in(record["bundle"]) != _model_in(expected["bundle"]):
            raise Lost("The weights are not those of an undisturbed run.")
        if not is_whole(self._store / record["run_id"] / "bundle"):
            raise Lost("The bundle in the store is damaged.")
        if record["test"] != expected["test"]:
            raise Lost("The test's figures are not those of an undisturbed run.")

    def _files(self):
        run = self._store / self._undisturbed["run_id"]
        return [(run, name) for name in run.list(recursive=True)]


def is_whole(folder):
    with suppress(DamagedError):
        return unseal(folder, _ANY_FORMAT) is not None
    return False


def _model_in(bundle):
    patterns = ("weights.safetensors", "folder/**/*", "outputs/**/*")
    return {
        file.relative_to(bundle): file.readlink() if file.is_symlink() else file.read_bytes()
        for pattern in patterns
        for file in Path(bundle).glob(pattern)
        if file.is_symlink() or file.is_file()
    }


def _outcomes(trials):
    return [[trial[key] for key in _OUTCOME] for trial in trials]
