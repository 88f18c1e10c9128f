"""On a rented machine: a task's `setup` and `run`, each under a hard time limit.

Usage: python -m runner.cloud.machine setup|run|host. `host` does both, on a machine that is not
ours to end. Like the guard, this needs only Python 3.10.
"""

import ctypes
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from runner.cloud.agent.card import BAD_CARD_EXIT_CODE, CardError, compute_capability
from runner.cloud.agent.guard import IDLE_SECONDS, JOB_PID, SET_UP_SECONDS, Deadlines, NodeState
from runner.cloud.agent.install import UNFIT, cpu_allowed, install_commands, venv_python
from runner.credentials import BUCKET_KEY, MACHINE_KEY
from runner.errors import InputError

ORDER = "order.json"
INBOX = "inbox"  # what the store is to hold before work starts
SAVE_SECONDS = 60  # before the deadline, for the last checkpoints
EXIT_CODES = {"done": 0, "failed": 1, "stopped": 3, None: 143}
_PR_SET_PDEATHSIG = 1
# A driver can open a card for which the installed build of torch has no kernels.
_TRY_TORCH = f"""
import sys, traceback, torch
try:
    square = torch.ones(8, 8, device="cuda")
    (square @ square).sum().item()
except (RuntimeError, AssertionError):
    traceback.print_exc()
    sys.exit({BAD_CARD_EXIT_CODE})
"""
_ended_from_outside = threading.Event()


def setup(state: NodeState) -> int:
    """Start the guard, and install. Returns the exit code."""
    state.open(_deadlines())
    guard = [sys.executable, "-m", "runner.cloud.agent.guard"]
    _detach(guard, guard_environment(), state.folder / "guard.log")
    return _end(state, "done") if os.environ.get("SPOTSWARM_FETCHING") else _install(state)


def host(state: NodeState) -> int:
    """Install and run, with no guard."""
    state.open(_deadlines())
    os.environ[JOB_PID] = str(os.getpid())
    # torch brings its own CUDA libraries, and the machine's must not come before them.
    paths = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    os.environ["LD_LIBRARY_PATH"] = ":".join(p for p in paths if re.search("nvidia|compat|wsl", p))
    # Ray's sockets need a short path, and this one leads into our own folder.
    Path("tmp").mkdir(exist_ok=True)
    os.environ["TMPDIR"] = f"/proc/{os.getpid()}/cwd/tmp"
    signal.signal(signal.SIGTERM, lambda *_: _ended_from_outside.set())
    return _install(state) or run(state)


def guard_environment() -> dict[str, str]:
    """The guard's variables: no key to the bucket, and SkyPilot's programs first on the path."""
    the_buckets = ("AWS_", BUCKET_KEY, MACHINE_KEY)
    env = {name: value for name, value in os.environ.items() if not name.startswith(the_buckets)}
    env |= dict.fromkeys(("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"), os.devnull)
    return env | {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}


def job_environment(state: NodeState) -> dict[str, str]:
    """The job's variables, with the bucket's key where boto3 or Google's client looks."""
    # We run inside a worker of SkyPilot's Ray, whose settings are not for ours.
    env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    key = env.pop(MACHINE_KEY, "").strip()
    if key.startswith("{"):
        file = state.folder / "google-key.json"
        file.touch(0o600)
        file.write_text(key)
        env["GOOGLE_APPLICATION_CREDENTIALS"] = str(file)
    elif key:
        env["AWS_ACCESS_KEY_ID"], _, env["AWS_SECRET_ACCESS_KEY"] = key.partition(":")
    env["AWS_EC2_METADATA_DISABLED"] = "true"
    return env | {"PYTHONPATH": str(Path.cwd()), "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}


def _deadlines() -> Deadlines:
    now = time.time()
    hours = float(os.environ.get("HOURS") or 0)
    deadline = float(os.environ.get("SPOTSWARM_DEADLINE") or now + hours * 3600)
    linger = float(os.environ.get("SPOTSWARM_LINGER") or IDLE_SECONDS)
    is_head = os.environ.get("SKYPILOT_SETUP_NODE_RANK", "0") == "0"
    head = None if is_head else os.environ["SKYPILOT_SETUP_NODE_IPS"].split()[0]
    return Deadlines(now, deadline, linger, head)


def _install(state: NodeState) -> int:
    """Try the card, before minutes are spent on installing, and then install."""
    deadlines, env, stopped = state.deadlines(), dict(os.environ), _ended_from_outside.is_set
    stop_at = deadlines.deadline - SAVE_SECONDS
    limit = min(stop_at, deadlines.began + SET_UP_SECONDS)
    try:
        commands = install_commands(compute_capability())
    except CardError as error:
        if not cpu_allowed():
            fault = f"it has no usable GPU ({error}), and we do not train on its CPU."
            return _give_up(state, f"{UNFIT} {fault}")
        commands = install_commands(None)
    if not cpu_allowed():
        commands.append([str(venv_python()), "-c", _TRY_TORCH])
    for command in commands:
        code = time.time() >= limit or _within(command, env, limit, limit, state, stopped)
        if code == BAD_CARD_EXIT_CODE:
            return _give_up(state, f"{UNFIT} torch cannot use its GPU.")
        if code and time.time() < limit:
            return _give_up(state, "Installing failed.")
        if code and limit < stop_at:
            return _give_up(state, f"{UNFIT} installing took over {SET_UP_SECONDS // 60} minutes.")
        if code:
            return _give_up(state, "Set-up ran out of time.")
    return 0


def job_arguments() -> list[str]:
    """What Python is to run. A staged folder says that, and any other is a plain checkout."""
    if Path(ORDER).exists():
        return ["-m", json.loads(Path(ORDER).read_bytes())["main"]]
    if len(os.environ.get("SKYPILOT_NODE_IPS", "").split()) > 1:
        raise InputError("For several nodes, write the task with task=plan plan.write=FOLDER.")
    try:
        overrides = shlex.split(os.environ.get("OVERRIDES", ""))  # nothing is expanded or run
    except ValueError as error:
        raise InputError(f"Could not read OVERRIDES: {error}. Check its quotes.") from None
    return ["-m", "runner", *overrides, "gpu=local", "provider=auto"]  # it rents no other machine


def run(state: NodeState) -> int:
    """Start the heartbeat, and run the job until it ends or its deadline comes."""
    if os.environ.get("SPOTSWARM_FETCHING"):
        return 0
    deadline, python, env = state.deadlines().deadline, str(venv_python()), job_environment(state)
    try:
        job = [python, *job_arguments()]
    except InputError as error:
        return _give_up(state, str(error))
    if state.deadlines().head:
        # A worker node never reports a failure: SkyPilot would then kill the head node, and only
        # that one can record how the job ended.
        _within(job, env, deadline, deadline, state)
        return 0
    if Path(INBOX).is_dir():
        _seed(Path(INBOX), Path(os.environ["SPOTSWARM_STORE"]).expanduser())
    if os.environ.get("SPOTSWARM_LAUNCH"):
        state.write("beat", time.time())  # so that the guard also notices if none ever comes
        _detach([python, "-m", "runner.cloud.agent.heartbeat"], env, state.folder / "heartbeat.log")

    signal.signal(signal.SIGTERM, lambda *_: _ended_from_outside.set())
    code = _within(job, env, deadline - SAVE_SECONDS, deadline, state, _ended_from_outside.is_set)
    return _give_up(state) if code else _end(state, "done")


def _within(
    command: Sequence[str],
    env: dict[str, str],
    stop_at: float,
    kill_at: float,
    state: NodeState,
    should_stop: Callable[[], bool] = lambda: False,
) -> int:
    """Run a command, ask it to stop at one time, and kill it at the other."""
    with state.log.open("ab") as log, state.log.open("rb") as echo:
        echo.seek(0, os.SEEK_END)
        options = {"start_new_session": True, "preexec_fn": _stop_with_parent, **_writing_to(log)}
        process = subprocess.Popen(command, env=env, **options)
        asked = False
        while True:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
            sys.stdout.buffer.write(echo.read())
            sys.stdout.buffer.flush()
            if process.returncode is not None:
                return process.returncode
            if time.time() >= kill_at:
                os.killpg(process.pid, signal.SIGKILL)
            elif not asked and (time.time() >= stop_at or should_stop()):
                asked, kill_at = True, min(kill_at, time.time() + SAVE_SECONDS)
                process.terminate()  # it alone, for its workers have checkpoints to write


def _stop_with_parent() -> None:
    """Have the kernel stop the job if we die, since nothing else would keep its deadline."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _give_up(state: NodeState, error: str | None = None) -> int:
    """End unfinished work. It has failed, unless a signal or its deadline has stopped it."""
    if error:
        print(f"Error: {error}", flush=True)  # noqa: T201
    is_late = time.time() >= state.deadlines().deadline - SAVE_SECONDS
    return _end(state, None if _ended_from_outside.is_set() else "stopped" if is_late else "failed")


def _end(state: NodeState, outcome: str | None) -> int:
    state.write("ended", {"at": time.time(), "outcome": outcome})
    state.wait_for_beat(time.time())
    return EXIT_CODES[outcome]


def _detach(command: Sequence[str], env: dict[str, str], log: Path) -> None:
    """Start a background process. Under SkyPilot it is a daemon, or the job's end kills it."""
    with log.open("ab") as output:
        options = {"env": env, **_writing_to(output)}
        if JOB_PID in env:
            subprocess.Popen(command, **options)
        else:
            subprocess.run(["setsid", "--fork", *command], check=True, **options)


def _writing_to(log: IO[bytes]) -> dict[str, Any]:
    return {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}


def _seed(inbox: Path, store: Path) -> None:
    """Copy in the files that the store lacks. Those that it has are at least as new."""
    for file in inbox.rglob("*"):
        target = store / file.relative_to(inbox)
        if file.is_file() and not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            draft = target.with_name(f".{target.name}.part")
            shutil.copy2(file, draft)
            draft.replace(target)


if __name__ == "__main__":
    with suppress(PermissionError):  # SkyPilot's Ray starts us behind everything else
        os.setpriority(os.PRIO_PROCESS, 0, 0)
    sys.exit({"setup": setup, "run": run, "host": host}[sys.argv[1]](NodeState()))
