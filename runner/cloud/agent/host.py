"""On the user's own machine: answers one request of the ssh backend.

This file is sent over each connection, so nothing has to be installed first. It needs only Python
3.10, and writes only inside the request's folder. A request is a line of JSON, and then any files.
"""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

ANSWER = b"spotswarm answers\n"  # what comes before it is from the user's login scripts
_CHUNK = 1 << 20
_LOG_BYTES = 20_000
_NOT_INHERITED = ("AWS_", "GOOGLE_", "XDG_", "SPOTSWARM_", "PYTHON", "VIRTUAL_ENV", "UV_CACHE")
Request = dict[str, Any]


def send_files(root: Path, names: Iterable[str], stream: IO[bytes]) -> None:
    """Send each file as a line with its name, size and time, then its bytes. A null ends them."""
    for name in names:
        with suppress(FileNotFoundError), (root / name).open("rb") as file:  # an old checkpoint
            written, data = os.fstat(file.fileno()).st_mtime_ns, file.read()
            stream.write(json.dumps([name, len(data), written]).encode() + b"\n" + data)
    stream.write(b"null\n")


def receive_files(stream: IO[bytes], root: Path, folders: Iterable[str] = ("",)) -> None:
    """Write what `send_files` sent, each file atomically and only inside one of `folders`."""
    while header := json.loads(stream.readline()):
        name, size, written = header
        target = root / name
        is_inside = any(target.is_relative_to(root / folder) for folder in folders)
        if ".." in target.parts[len(root.parts) :] or not is_inside:
            raise ValueError(f"{name} was not asked for")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.part")
        with draft.open("wb") as file:
            while chunk := stream.read(min(_CHUNK, size - file.tell())):
                file.write(chunk)
            if file.tell() != size:
                raise ValueError(f"{name} broke off")
        os.utime(draft, ns=(written, written))
        draft.replace(target)


def listing(root: Path, folders: Iterable[str]) -> dict[str, list[int]]:
    """The size and time of each file that is not hidden."""
    found = {}
    for parent, children, names in (each for folder in folders for each in os.walk(root / folder)):
        children[:] = [name for name in children if not name.startswith(".")]
        for file in (Path(parent, name) for name in names if not name.startswith(".")):
            with suppress(FileNotFoundError):
                stat = file.stat()
                found[file.relative_to(root).as_posix()] = [stat.st_size, stat.st_mtime_ns]
    return found


def describe(home: Path, request: Request) -> Any:
    nearest = next(folder for folder in (home, *home.parents) if folder.exists())
    return {
        "time": time.time(),
        "writable": nearest.is_dir() and os.access(nearest, os.W_OK),
        "has_gpu": shutil.which("nvidia-smi") is not None,
        "system": sys.platform,
    }


def start(home: Path, request: Request) -> None:
    """Receive a job's files and start it, once only. It holds a lock for as long as it runs."""
    own = home / request["name"]
    state = own / "state"
    if (state / "started").exists():
        return
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    state.mkdir(parents=True, exist_ok=True)
    # With the folder as its home, the job finds none of the user's keys or caches.
    env = {name: text for name, text in os.environ.items() if not name.startswith(_NOT_INHERITED)}
    env |= {"SPOTSWARM_STORE": str(own / "store"), **request["env"]}
    env |= {"HOME": str(home), "SPOTSWARM_STATE": str(state)}
    if (cargo := Path.home() / ".cargo/bin").is_dir():  # but a program's build finds their Rust
        env.setdefault("RUSTUP_HOME", str(Path.home() / ".rustup"))
        env["PATH"] = f"{env.get('PATH', os.defpath)}:{cargo}"
    with (state / "lock").open("w") as lock, (state / "output").open("ab") as output:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        receive_files(sys.stdin.buffer, own / "work")
        job = subprocess.Popen(
            [sys.executable, "-m", "runner.cloud.machine", "host"],
            cwd=own / "work",
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[lock.fileno()],
            start_new_session=True,
        )
        (state / "started").write_text(json.dumps([job.pid, time.time()]))


def status(home: Path, request: Request) -> Any:
    """The state of each named submission that has reached this machine."""
    found = {}
    for name in request["names"]:
        state = home / name / "state"
        if state.is_dir():
            alive = _is_alive(state)
            started, ended = _read(state / "started"), _read(state / "ended")
            writes = (file.stat().st_mtime for file in state.iterdir())
            found[name] = {
                "start": started and started[1],
                "end": None if alive else max(writes, default=0),
                "outcome": ended and ended["outcome"],
                "remains": alive or (home / name / "work").exists(),
            }
    return found


def stop(home: Path, request: Request) -> bool:
    """Ask the job to save and stop. True once it has."""
    state = home / request["name"] / "state"
    if not _is_alive(state):
        return True
    if started := _read(state / "started"):
        os.kill(started[0], signal.SIGTERM)
    return False


def clear(home: Path, request: Request) -> None:
    """Remove a job's files. Only its log stays, and the packages that all jobs share."""
    for name in ("store", "work"):
        with suppress(FileNotFoundError):
            shutil.rmtree(home / request["name"] / name)


def log(home: Path, request: Request) -> str:
    output = home / request["name"] / "state/output"
    return output.read_bytes()[-_LOG_BYTES:].decode(errors="replace") if output.exists() else ""


def changes(home: Path, request: Request) -> Any:
    store = home / request["name"] / "store"
    return listing(store, request["folders"]) if store.is_dir() else None


def _is_alive(state: Path) -> bool:
    try:
        with (state / "lock").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _read(file: Path) -> Any:
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())


def main() -> None:
    request, out = json.loads(sys.stdin.buffer.readline()), sys.stdout.buffer
    home = Path.home() / Path(request["folder"]).expanduser()
    actions = {each.__name__: each for each in (describe, start, status, stop, clear, log, changes)}
    answer: Any = actions[request["action"]](home, request)
    out.write(ANSWER + json.dumps(answer).encode() + b"\n")
    if request["action"] == "changes" and answer is not None:
        news = [name for name in sorted(answer) if answer[name] != request["known"].get(name)]
        send_files(home / request["name"] / "store", news, out)


if __name__ == "__main__":
    main()
