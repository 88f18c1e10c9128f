"""One run of a user's program, in a scratch folder. Nothing that it starts outlives it."""

import fcntl
import os
import re
import shutil
import signal
import stat
import sys
import tempfile
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import Any

import psutil

from runner import reaper
from runner.credentials import TOKEN, redact
from runner.errors import TrialError

POLL_SECONDS = 0.02
REDRAWN = "\r"
_RICH_BAR = "━"  # Rich ends its bars' lines, and goes back up to them later
_MARK = "SPOTSWARM_PROGRAM"
_KEPT_LINES, _LONGEST_KEPT, _LONGEST_LINE = 5000, 10_000, 100_000
_LINE_END = re.compile(rb"(\r*\n|\r|\x08+|\x1b\[\d*[AFG])")  # or where the cursor goes back
_CODES = re.compile(r"\x1b(\[[\d;?]*[A-Za-z]|\][^\x07\x1b]*(\x07|\x1b\\))")
# Through a pipe, Python would hold its lines back, and Rich would draw only its last bar.
_LIVE_OUTPUT = {"PYTHONUNBUFFERED": "1", "TTY_COMPATIBLE": "1", "COLUMNS": "250"}
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
_INSTALLED = ("~/.cargo/bin", "~/.local/bin")  # where `model.setup` may have put a tool
_NOT_FOUND = re.compile("No such file|could not find|cannot open|failed to read", re.IGNORECASE)
_LACKS = "\nIt ran in a copy of `source`, without outputs, data and ignored files. See `include`."
_LOCK_TRIES = 30  # while the reaper of a killed attempt is at work
_BUSY_SECONDS = 1.0  # of CPU time, which count as a sign of life
_READ_BYTES = 2**20
_WRITING_SECONDS = 1.0


@contextmanager
def scratch_folder(name: str | None = None) -> Iterator[Path]:
    """A folder that is removed, with its processes, when the block ends or we are killed.

    With a `name`, it has the same path each time, unless that is in use. Programs keep absolute
    paths in their checkpoints, and Lightning forgets its best epoch if those have changed.
    """
    parent = Path(tempfile.gettempdir()).resolve()
    scratch = parent / f"spotswarm-program-{name or uuid.uuid4().hex}"
    while (lock := _take(scratch)) is None:
        scratch = parent / f"spotswarm-program-{uuid.uuid4().hex}"
    # This reaper does not inherit our environment, whose mark would have Ray's reaper kill it.
    command = [sys.executable, "-P", reaper.__file__, _MARK, str(scratch)]
    env = {"PYTHONPATH": str(Path(psutil.__file__).parents[1])}
    quiet: dict[str, Any] = {"stdin": PIPE, "stdout": DEVNULL, "stderr": DEVNULL}
    with Popen(command, env=env, start_new_session=True, pass_fds=[lock], **quiet):
        os.close(lock)  # the reaper holds it until the folder is gone
        yield scratch


def _take(folder: Path) -> int | None:
    """Make and lock an empty folder. None if it is someone else's, or stays in use."""
    for _ in range(_LOCK_TRIES):
        with suppress(FileExistsError):
            folder.mkdir(0o700)
        with suppress(FileNotFoundError, BlockingIOError), ExitStack() as stack:
            if (found := folder.lstat()).st_uid != os.getuid() or not stat.S_ISDIR(found.st_mode):
                return None
            stack.callback(os.close, lock := os.open(folder, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(lock), folder.lstat()) and not any(folder.iterdir()):
                return os.dup(lock)
            shutil.rmtree(folder, ignore_errors=True)  # a power cut has left it
        time.sleep(0.1)
    return None


class Process:
    """A running program, whose stdout and stderr are read as lines without blocking."""

    def __init__(
        self, arguments: Sequence[str], scratch: Path, cwd: Path, threads: int | None = None
    ) -> None:
        self.scratch, self.cwd = scratch, cwd
        self.log = deque[str](maxlen=_KEPT_LINES)  # without what a progress bar has drawn over
        self.on_log: Callable[[Sequence[str]], None] = lambda lines: None
        self._last, self._active, self._cpu = "", time.monotonic(), 0.0
        env = os.environ | _LIVE_OUTPUT | {_MARK: str(scratch)}
        env.pop(TOKEN, None)  # the service's, with which it could rent
        env |= dict.fromkeys(_THREADS if threads else (), str(threads))
        path = (str(Path(sys.executable).parent), env.get("PATH", os.defpath), *_INSTALLED)
        env["PATH"] = ":".join(map(os.path.expanduser, path))
        try:
            self._process = Popen(
                [sys.executable, "-P", Path(__file__).with_name("parent.py"), *arguments],
                cwd=cwd,
                env=env,
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=PIPE,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise TrialError(f"Could not start {arguments[0]}: {error}") from error
        pipes = filter(None, (self._process.stdout, self._process.stderr))
        self._unfinished = dict.fromkeys(pipes, b"")
        self._went_back = dict.fromkeys(self._unfinished, False)
        for pipe in self._unfinished:
            os.set_blocking(pipe.fileno(), False)
            with suppress(AttributeError, OSError):  # so that it can print while we save
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _READ_BYTES)

    def close(self) -> None:
        self.kill()
        for pipe in self._unfinished:
            pipe.close()

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    @property
    def idle_seconds(self) -> float:
        """For how long it has neither printed nor computed."""
        if time.monotonic() - self._active > 1:
            with suppress(psutil.Error):
                cpu = sum(sum(member.cpu_times()[:4]) for member in self.family())
                if abs(cpu - self._cpu) > _BUSY_SECONDS:
                    self._active, self._cpu = time.monotonic(), cpu
        return time.monotonic() - self._active

    def lines(self) -> list[str]:
        """The lines printed since the last call, without colours.

        One that is drawn over another, or is itself drawn over, begins with `REDRAWN`.
        """
        ended, found, kept = self.exit_code is not None, [], []
        for pipe, start in self._unfinished.items():
            data = start
            with suppress(BlockingIOError):
                data += os.read(pipe.fileno(), _READ_BYTES)
            self._active = time.monotonic() if data != start else self._active
            *whole, rest = _LINE_END.split(data + b"\n" * ended)
            self._unfinished[pipe] = rest[-_LONGEST_LINE:]
            for text, end in zip(whole[::2], whole[1::2], strict=True):
                stays, is_over = end.endswith(b"\n"), self._went_back[pipe]
                self._went_back[pipe] = not stays
                if line := _CODES.sub("", text[-_LONGEST_LINE:].decode(errors="replace")).rstrip():
                    stays &= _RICH_BAR not in line
                    found.append(REDRAWN * (is_over or not stays) + line)
                    kept += [line[:_LONGEST_KEPT]] * stays
                    self._last = line * (not stays)
        if kept:
            self.log += kept
            self.on_log(kept)
        return found

    def wait(
        self, seconds: float, on_lines: Callable[[list[str]], object] = lambda lines: None
    ) -> int | None:
        """Read the output until the program exits. Returns its exit code, or None on a timeout."""
        deadline = time.monotonic() + seconds
        while self.exit_code is None and time.monotonic() < deadline:
            on_lines(self.lines())
            with suppress(TimeoutExpired):
                self._process.wait(POLL_SECONDS)
        on_lines(self.lines())
        return self.exit_code

    def last_lines(self, count: int = 8) -> str:
        """The end of the program's output, worded to follow an error message."""
        shown = [_printable(line)[:300] for line in [*self.log, self._last][-count - 1 :] if line]
        text = "\n  ".join([" Its last lines:", *shown])
        text += _LACKS * bool(_NOT_FOUND.search(text))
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

    def half_written(self) -> set[Path]:
        """The files that it may be writing just now. Those opened to append do not count."""
        found = set()
        for member in self.family():
            with suppress(psutil.Error, OSError):
                for file in member.open_files():
                    path, mode = Path(file.path), getattr(file, "mode", "w")
                    is_fresh = time.time() - path.stat().st_mtime < _WRITING_SECONDS
                    found |= {path} if is_fresh and mode not in ("r", "a", "a+") else set()
        return found


def how_it_ended(code: int) -> str:
    return f"exited with {code}" if code >= 0 else f"died ({signal.strsignal(-code)})"


def _printable(line: str) -> str:
    return "".join(filter(str.isprintable, line.expandtabs()))
