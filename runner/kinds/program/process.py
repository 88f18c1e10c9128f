"""One run of a user's program, in a scratch folder. Nothing that it starts outlives it."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from runner import reaper
from runner.credentials import redact
from runner.errors import TrialError

_MARK = "SPOTSWARM_PROGRAM"
_KEPT_LINES, _SHOWN_LINES, _LONGEST_LINE = 5000, 8, 10_000
_READ_BYTES = 2**20
_WRITING_SECONDS = 1.0


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """When the block ends, or this process is killed, the folder goes, and its processes end."""
    scratch = tempfile.mkdtemp(prefix="spotswarm-program-")
    # Without our environment, so that the reaper of a Ray does not end this one.
    command = [sys.executable, "-P", reaper.__file__, _MARK, scratch]
    env = {"PYTHONPATH": str(Path(psutil.__file__).parents[1])}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        env=env,
        start_new_session=True,
        **quiet,  # type: ignore[call-overload]
    ):
        yield Path(scratch)


class Process:
    """Its output and errors are read as lines, without ever waiting for them."""

    def __init__(self, arguments: Sequence[str], scratch: Path, cwd: Path, threads: int) -> None:
        self._scratch, self.log = scratch, deque[str](maxlen=_KEPT_LINES)
        env = os.environ | {_MARK: str(scratch), "PYTHONUNBUFFERED": "1"}
        env |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        env["PATH"] = f"{Path(sys.executable).parent}:{env.get('PATH', os.defpath)}"
        try:
            self._process = subprocess.Popen(
                arguments,
                cwd=cwd,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise TrialError(
                f"Could not start {arguments[0]}: {getattr(error, 'strerror', error)}. It must be "
                "on the PATH, or an executable file beside the YAML that is named as ./NAME."
            ) from error
        pipes = filter(None, (self._process.stdout, self._process.stderr))
        self._unfinished = dict.fromkeys(pipes, b"")
        for pipe in self._unfinished:
            os.set_blocking(pipe.fileno(), False)

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *error: object) -> None:
        self.kill()
        for pipe in self._unfinished:
            pipe.close()

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def lines(self) -> list[str]:
        """Those that are new. Once it has exited, a last one needs no line end."""
        ended, found = self.exit_code is not None, []
        for pipe, start in self._unfinished.items():
            data = start
            with suppress(BlockingIOError):
                data += os.read(pipe.fileno(), _READ_BYTES)
            *whole, rest = re.split(rb"[\r\n]", data + b"\n" * ended)
            self._unfinished[pipe] = rest[:_LONGEST_LINE]
            found += [line[:_LONGEST_LINE].decode(errors="replace") for line in whole if line]
        self.log += found
        return found

    def last_lines(self) -> str:
        """For the end of a message."""
        shown = [_printable(line)[:300] for line in list(self.log)[-_SHOWN_LINES:]]
        text = "\n  ".join([" Its last lines:", *shown])
        return redact(text) if shown else " It printed nothing."

    def family(self) -> list[psutil.Process]:
        """The program and all that it has started."""
        found = set(reaper.marked(_MARK, str(self._scratch)))
        with suppress(psutil.Error):
            if self.exit_code is None:
                first = psutil.Process(self._process.pid)
                found |= {first, *first.children(recursive=True)}
        return list(found)

    def ask_to_stop(self) -> None:
        self._signal_group(signal.SIGTERM)

    def kill(self) -> None:
        family = self.family()
        self._signal_group(signal.SIGKILL)
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        self._process.wait()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """So that a copy of its folder shows one moment."""
        self._signal_group(signal.SIGSTOP)
        try:
            time.sleep(0.01)  # for the signal to arrive
            yield
        finally:
            self._signal_group(signal.SIGCONT)

    def is_writing(self, folder: Path) -> bool:
        """Whether a file there may be half written. One that it only appends to does not count."""
        for member in self.family():
            with suppress(psutil.Error, OSError):
                for file in member.open_files():
                    path, mode = Path(file.path), getattr(file, "mode", "w")
                    ours = mode not in ("r", "a", "a+") and path.is_relative_to(folder.resolve())
                    if ours and time.time() - path.stat().st_mtime < _WRITING_SECONDS:
                        return True
        return False

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)


def how_it_ended(code: int) -> str:
    return f"exited with {code}" if code >= 0 else f"died ({signal.strsignal(-code)})"


def _printable(line: str) -> str:
    return "".join(filter(str.isprintable, re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", line.expandtabs())))
