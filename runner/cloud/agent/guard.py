"""On a rented machine: ends it when its work, its time or its heartbeat has ended.

It needs nobody at home. It starts before anything is installed, in SkyPilot's own Python (3.10),
so it uses only the standard library. The last step is the watchdog's where the machine has one, and
else SkyPilot's. Of several nodes each has a guard, and the key or role with which to end them all.
"""

import json
import os
import socket
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

LINGER_SECONDS = 90  # for SkyPilot's controller to see the job end, and not a preemption
IDLE_SECONDS = 600  # instead, where someone may still want the machine or its files
SILENCE_SECONDS = 300  # a machine that cannot write to its store can save no work either
SET_UP_SECONDS = 1200
WATCHDOG = "watchdog.py"  # in the state's folder, if the container's start command has put it there
JOB_PID = "SPOTSWARM_JOB_PID"  # on a machine that stays, the heartbeat ends with this process
_LAST_WORD_SECONDS = 15
_CLUSTER = "~/.sky/sky_ray.yml"
_HEAD_PORT = 6380  # of SkyPilot's Ray, which each node must be able to reach


@dataclass(frozen=True)
class Deadlines:
    began: float
    deadline: float
    linger: float
    head: str | None = None  # the head node's address; None on the head itself


class NodeState:
    """The files through which the guard, the heartbeat and the job tell each other things."""

    def __init__(self, folder: Path | None = None) -> None:
        chosen = folder or os.environ.get("SPOTSWARM_STATE")
        self.folder = Path(chosen or Path.home() / ".spotswarm")
        self.log = self.folder / "log"

    def write(self, name: str, value: Any) -> None:
        self.folder.mkdir(exist_ok=True)
        draft = self.folder / f"{name}.{os.getpid()}"
        draft.write_text(json.dumps(value))
        draft.replace(self.folder / name)

    def read(self, name: str) -> Any:
        try:
            return json.loads((self.folder / name).read_text())
        except FileNotFoundError:
            return None

    def open(self, deadlines: Deadlines) -> None:
        """Record the deadlines, and clear what an earlier launch on this cluster has left."""
        self.write("terms", asdict(deadlines))
        for name in ("ended", "beat"):
            (self.folder / name).unlink(missing_ok=True)

    def deadlines(self) -> Deadlines:
        return Deadlines(**self.read("terms"))

    def wait_for_beat(self, after: float) -> None:
        """Give the heartbeat, if there is one, a moment to pass on the news."""
        while (self.read("beat") or after) < after and time.time() < after + _LAST_WORD_SECONDS:
            time.sleep(0.2)


def leaving_time(
    deadlines: Deadlines, ended: float | None, beat: float | None, used: float
) -> float:
    """When the machine ends itself. `used` is when someone was last logged in."""
    # A machine that starts after its deadline lingers too, or the controller would replace it.
    moments = [max(deadlines.deadline, deadlines.began) + deadlines.linger]
    if ended is not None:
        wanted = used if deadlines.linger >= IDLE_SECONDS else 0
        moments.append(max(ended, wanted) + deadlines.linger)
    if beat is not None:
        moments.append(beat + SILENCE_SECONDS)
    return min(moments)


def _has_login() -> bool:
    """Whether someone is logged in over ssh. A container's console sets no SSH_TTY."""
    if not any(terminal.name.isdigit() for terminal in Path("/dev/pts").glob("*")):
        return False
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if b"SSH_TTY=" in (process / "environ").read_bytes() and _has_terminal(process):
                return True
    return False


def _has_terminal(process: Path) -> bool:
    return (process / "stat").read_text().rpartition(")")[2].split()[4] != "0"


def watch(state: NodeState) -> None:
    """Return when it is time for the machine to end."""
    used, head_heard = 0.0, state.deadlines().began
    while True:
        if _has_login():
            used = time.time()
        deadlines, ended = state.deadlines(), (state.read("ended") or {}).get("at")
        if deadlines.head:  # only the head beats, so the others go by whether it is there
            with suppress(OSError), socket.create_connection((deadlines.head, _HEAD_PORT), 5):
                head_heard = time.time()
        beat = head_heard if deadlines.head else state.read("beat")
        if time.time() >= leaving_time(deadlines, ended, beat, used):
            return
        time.sleep(1)


def end_machine(state: NodeState) -> None:
    """Leave it to the watchdog, or do as SkyPilot's autodown does, with the account's key."""
    try:
        state.write("leaving", True)
        state.wait_for_beat(time.time())
    except OSError:
        traceback.print_exc()  # a full disk must not keep the machine alive
    if (state.folder / WATCHDOG).exists():
        sys.exit()

    import yaml
    from sky import provision
    from sky.utils import cluster_utils

    cluster = yaml.safe_load(Path(_CLUSTER).expanduser().read_text())
    terminate = partial(
        provision.terminate_instances,
        provider_name=cluster_utils.get_provider_name(cluster),
        cluster_name_on_cloud=cluster["cluster_name"],
        provider_config=cluster["provider"],
    )
    try:
        # Several providers are asked node by node, and the head must live to ask for the last.
        if cluster["max_workers"] and not state.deadlines().head:
            terminate(worker_only=True)
    finally:
        terminate()


def main() -> None:
    import fcntl

    state = NodeState()
    with (state.folder / "guard.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit()  # the guard of an earlier launch reads the new terms
        while True:
            watch(state)
            try:
                end_machine(state)
            except Exception:  # whatever the provider raised, the only cure is to try again
                traceback.print_exc()
            time.sleep(10)


if __name__ == "__main__":
    main()
