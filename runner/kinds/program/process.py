"""One run of a user's program, in a scratch folder. Nothing that it starts outlives it."""

import os
import re
import signal
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import psutil

from runner import reaper
from runner.credentials import redact
from runner.errors import TrialError
from runner.kinds.program.arguments import PATHS

POLL_SECONDS = 0.02
_MARK = "SPOTSWARM_PROGRAM"
_KEPT_LINES, _SHOWN_LINES, _LONGEST_LINE = 5000, 8, 10_000
_READ_BYTES = 2**20
_WRITING_SECONDS = 1.0


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that is removed, with its processes, when the block ends or we are killed."""
    scratch = tempfile.mkdtemp(prefix="spotswarm-program-")
    # This reaper does not inherit our environment, whose mark would have Ray's reaper kill it.
    command = [sys.executable, "-P", reaper.__file__, _MARK, scratch]
    env = {"PYTHONPATH": str(Path(psutil.__file__).parents[1])}
    with Popen(
        command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env=env, start_new_session=True
    ):
        yield Path(scratch)


class Process:
    """A running program, whose stdout and stderr are read as lines without blocking."""

    def __init__(self, arguments: Sequence[str], scratch: Path, cwd: Path, threads: int) -> None:
        self.scratch, self.folder = scratch, scratch / PATHS["dir"]
        self.log = deque[str](maxlen=_KEPT_LINES)
        env = os.environ | {_MARK: str(scratch), "PYTHONUNBUFFERED": "1"}
        env |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
        env["PATH"] = f"{Path(sys.executable).parent}:{env.get('PATH', os.defpath)}"
        try:
            self._process = Popen(
                arguments,
                cwd=cwd,
                env=env,
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=PIPE,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise TrialError(
                f"Could not start {arguments[0]}: {getattr(error, 'strerror', error)}. It must be "
                "on the PATH, or an executable file beside the YAML that is named as ./NAME."
            ) from error
        pipes = filter(None, (self._process.stdout, self._process.stderr))
        self.on_log: Callable[[Sequence[str]], None] = lambda lines: None
        self._unfinished = dict.fromkeys(pipes, b"")
        for pipe in self._unfinished:
            os.set_blocking(pipe.fileno(), False)

    def close(self) -> None:
        self.kill()
        for pipe in self._unfinished:
            pipe.close()

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def lines(self) -> list[str]:
        """The lines printed since the last call. After the exit, that includes a partial one."""
        ended, found = self.exit_code is not None, []
        for pipe, start in self._unfinished.items():
            data = start
            with suppress(BlockingIOError):
                data += os.read(pipe.fileno(), _READ_BYTES)
            *whole, rest = re.split(rb"[\r\n]", data + b"\n" * ended)
            self._unfinished[pipe] = rest[:_LONGEST_LINE]
            found += [line[:_LONGEST_LINE].decode(errors="replace") for line in whole if line]
        self.log += found
        self.on_log(found)
        return found

    def wait(
        self, seconds: float, on_lines: Callable[[list[str]], object] = lambda lines: None
    ) -> int | None:
        """Read the output until the program exits. Returns its exit code, or None on a timeout."""
        deadline = time.monotonic() + seconds
        while self.exit_code is None and time.monotonic() < deadline:
            on_lines(self.lines())
            time.sleep(POLL_SECONDS)
        on_lines(self.lines())
        return self.exit_code

    def last_lines(self) -> str:
        """The end of the program's output, worded to follow an error message."""
        shown = [_printable(line)[:300] for line in list(self.log)[-_SHOWN_LINES:]]
        text = "\n  ".join([" Its last lines:", *shown])
        return redact(text) if shown else " It printed nothing."

    def family(self) -> list[psutil.Process]:
        """The program and all that it has started."""
        found = set(reaper.marked(_MARK, str(self.scratch)))
        with suppress(psutil.Error):
            if self.exit_code is None:
                first = psutil.Process(self._process.pid)
                found |= {first, *first.children(recursive=True)}
        return list(found)

    def signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    def kill(self) -> None:
        family = self.family()
        self.signal_group(signal.SIGKILL)
        for member in family:
            with suppress(psutil.Error):
                member.kill()
        self._process.wait()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Suspend the program, so that a copy of its folder is consistent."""
        self.signal_group(signal.SIGSTOP)
        try:
            time.sleep(0.01)  # for the signal to arrive
            yield
        finally:
            self.signal_group(signal.SIGCONT)

    def is_writing(self) -> bool:
        """Whether a file in its folder may be half written. Files opened to append do not count."""
        folder = self.folder.resolve()
        for member in self.family():
            with suppress(psutil.Error, OSError):
                for file in member.open_files():
                    path, mode = Path(file.path), getattr(file, "mode", "w")
                    ours = mode not in ("r", "a", "a+") and path.is_relative_to(folder)
                    if ours and time.time() - path.stat().st_mtime < _WRITING_SECONDS:
                        return True
        return False


def how_it_ended(code: int) -> str:
    return f"exited with {code}" if code >= 0 else f"died ({signal.strsignal(-code)})"


def _printable(line: str) -> str:
    return "".join(filter(str.isprintable, re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", line.expandtabs())))
