"""Copies a machine's store home."""

import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from runner.cloud.agent.heartbeat import EVENTS, read_heartbeats
from runner.ledger.records import Launch, Submission
from runner.store.files import Store

_PAUSES = (1, 2, 4)
_VANISHED = 24  # rsync's code for a file, such as an old checkpoint, that went while it copied


# Brings some folders of a machine's store here. If asked, it deletes what the machine lacks.
Copy = Callable[[Path, Sequence[str], bool], bool]


def pull(copy: Copy, launch: Launch, submission: Submission, scratch: Path) -> bool:
    """Copy a machine's runs and heartbeats into the launch's store. False if that failed.

    Heartbeats are copied first and put in place last, so one that says "done" is only ever seen
    along with the results.
    """
    beats = f"launches/{launch.name}"
    if not copy(scratch, [beats], False):
        return False
    heard = read_heartbeats(Store.at(scratch / beats))
    # A machine beats only once it has all that we sent, so what it lacks then is obsolete.
    seeded = any(heartbeat.submission == submission.number for heartbeat in heard)
    if not heard and not submission.fetching:
        return False
    runs = [share.run_id for share in launch.runs]
    if not copy(Path(launch.store), runs, seeded):
        return False
    if heard:
        home = Path(launch.store, beats)
        shutil.copytree(scratch / beats, home, copy_function=_put, dirs_exist_ok=True)
    return True


def _put(source: str, target: str) -> None:
    """Put a file in place whole. A batch of events never changes, and there may be thousands."""
    file = Path(target)
    if file.parent.name != EVENTS or not file.exists():
        Path(shutil.copy2(source, file.with_name(f".{file.name}.part"))).replace(file)


def rsync(
    shell: Sequence[str], source: str, target: Path, folders: Sequence[str], delete: bool
) -> bool:
    """A `Copy`, given how to reach the machine and its store as rsync names it."""
    target.mkdir(parents=True, exist_ok=True)
    wanted = [f"--include=/{parent}/" for name in folders for parent in Path(name).parents[:-1]]
    wanted += [f"--include=/{name}/***" for name in folders]
    command = [
        *("rsync", "--recursive", "--times", "--timeout=60", f"--rsh={shlex.join(shell)}"),
        "--partial-dir=.partial",  # a broken copy resumes, and is never taken for the file
        # What is excluded is not deleted, so only old checkpoints and events can go.
        *("--exclude=.*", *wanted, "--exclude=*", *(["--delete-after"] * delete)),
        *(f"{source}/", f"{target}/"),
    ]
    for pause in (0, *_PAUSES):
        time.sleep(pause)
        copy = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if copy.returncode in (0, _VANISHED):
            return True
        if b"No such file or directory" in copy.stderr and b"change_dir" in copy.stderr:
            return False  # the machine has not made its store yet
    return False
