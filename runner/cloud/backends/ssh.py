"""The `Backend` for a machine that the user has. It runs jobs there, and never ends the machine."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

from runner.cloud.agent import host
from runner.cloud.agent.heartbeat import heartbeats_of
from runner.cloud.agent.install import ALLOW_CPU
from runner.cloud.backend import LOG_LINES, Backend, MachineStatus, Phase, Snapshot
from runner.cloud.backends import transfer
from runner.cloud.pricing.cards import UNKNOWN_CARD
from runner.cloud.workdir import (
    SKIPPED,
    stage_progress,
    submission_environment,
    submission_secrets,
    workspace_of,
)
from runner.errors import InputError, OutageError
from runner.ledger.records import Launch, Place, Submission

_OPTIONS = (
    *("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=10", "ServerAliveCountMax=3"),
    "ForwardAgent=no",  # whatever ~/.ssh/config says: the agent opens the user's other machines
)
# The one command that the host's shell sees. All else, secrets too, goes through its input.
_RUN_INPUT = (
    "python3 -I -c 'import sys; "
    'sys.version_info < (3, 10) and sys.exit("Its python3 is older than 3.10."); '
    "exec(sys.stdin.buffer.read({}))'"
)
_SEND_PAUSES = (5, 15, 30)
_MOST_SKEW_SECONDS = 60
_PHASES: dict[str | None, Phase] = {"done": "succeeded", "failed": "failed", "stopped": "failed"}


class SshBackend(Backend):
    def poll(self, launch: Launch) -> Snapshot:
        names = {launch.name_of(each): each.number for each in launch.submissions}
        jobs = _ask(_place(launch), "status", names=list(names))
        machines = [
            MachineStatus(name, names[name], job["start"], job["end"], up=True)
            for name, job in jobs.items()
            if job["start"]
        ]
        submission = launch.active
        job = jobs.get(launch.name_of(submission)) if submission else None
        if submission is None or job is None:
            return Snapshot(machines, heartbeats_of(launch.store, launch.name))
        phase: Phase = "active"
        error = None
        if job["end"] is not None and submission.ending is None:
            self._pull_all(launch, submission)  # its last heartbeat is how its end is known
            phase = _PHASES.get(job["outcome"], "lost" if job["start"] else "refused")
            if phase == "failed":
                error = "\n".join(self.log(launch, submission).splitlines()[-LOG_LINES:])
        heartbeats = heartbeats_of(launch.store, launch.name)
        return Snapshot(machines, heartbeats, phase, job["end"] is None, job["remains"], error)

    def submit(self, launch: Launch, submission: Submission) -> None:
        offer, workdir = launch.offer_of(submission), workspace_of(launch.name) / "workdir"
        env = submission_environment(launch, submission, launch.store)
        env |= submission_secrets(launch, submission)
        env["SPOTSWARM_PYTHON"] = f">={env['SPOTSWARM_PYTHON']},<3.14"  # so that its own may do
        if offer.keeping != "bucket":
            stage_progress(workdir, launch.store, [share.run_id for share in launch.runs])
            del env["SPOTSWARM_STORE"]  # the host names one in its folder
        if offer.gpu == UNKNOWN_CARD.name:  # no card was named, so whatever it has will do
            env[ALLOW_CPU] = "1"
        if (pip := find_spec("pip")) and pip.origin:  # for a Python that came without one
            source = Path(pip.origin).parent
            shutil.copytree(source, workdir / "pip", ignore=SKIPPED, dirs_exist_ok=True)
        for pause in (*_SEND_PAUSES, None):
            try:
                _ask(_place(launch), "start", workdir, name=launch.name_of(submission), env=env)
                return
            except OutageError:
                if pause is None:
                    raise
                time.sleep(pause)

    def pull(self, launch: Launch, submission: Submission) -> bool:
        copy = partial(_copy, _place(launch), launch.name_of(submission))
        return transfer.pull(copy, launch, submission, workspace_of(launch.name) / "incoming")

    def end(self, launch: Launch, submission: Submission) -> None:
        name = launch.name_of(submission)
        if _ask(_place(launch), "stop", name=name):
            self._pull_all(launch, submission)
            _ask(_place(launch), "clear", name=name)

    def log(self, launch: Launch, submission: Submission) -> str:
        return str(_ask(_place(launch), "log", name=launch.name_of(submission)))

    def _pull_all(self, launch: Launch, submission: Submission) -> None:
        if launch.offer_of(submission).keeping != "bucket":
            self.pull(launch, submission)


def check_host(place: Place) -> str:
    """Connect, and change nothing. Says what the host has, or raises with the fix."""
    if not shutil.which("ssh"):
        raise InputError("provider=ssh needs ssh. Install the package openssh-client.")
    asked, name = time.time(), place.region
    facts = _ask(place, "describe")
    if facts["system"] != "linux":
        raise InputError(f"{name} does not run Linux, which a job needs.")
    if not facts["writable"]:
        raise InputError(f"{place.instance} on {name} cannot be written. Set provider.folder.")
    if not asked - _MOST_SKEW_SECONDS < facts["time"] < time.time() + _MOST_SKEW_SECONDS:
        raise InputError(f"The clocks here and on {name} differ by over a minute. Set them.")
    return f"{name} answers, and has {'a' if facts['has_gpu'] else 'no'} driver for a GPU."


def _place(launch: Launch) -> Place:
    return launch.offers[0].places[0]


def _ask(place: Place, action: str, files: Path | None = None, **request: Any) -> Any:
    with _answer(place, {"action": action, **request}, files) as stream:
        return json.loads(stream.readline())


def _copy(place: Place, name: str, target: Path, folders: Sequence[str], delete: bool) -> bool:
    """A `transfer.Copy`. False only if the job has no store; a lost connection is an outage."""
    known = host.listing(target, folders)
    request = {"action": "changes", "name": name, "folders": list(folders), "known": known}
    with _answer(place, request) as stream:
        if (there := json.loads(stream.readline())) is None:
            return False
        try:
            host.receive_files(stream, target, folders)
        except (OSError, ValueError) as error:
            raise OutageError(f"Could not copy from {place.region} to {target}: {error}") from None
    for obsolete in known.keys() - there.keys() if delete else ():
        (target / obsolete).unlink(missing_ok=True)
    return True


@contextmanager
def _answer(
    place: Place, request: dict[str, Any], files: Path | None = None
) -> Iterator[IO[bytes]]:
    """Run `agent/host.py` on the host, and yield its output once all of that has come."""
    script, options = Path(host.__file__).read_bytes(), (f"-o{option}" for option in _OPTIONS)
    command = ["ssh", "-T", *options, "--", place.region, _RUN_INPUT.format(len(script))]
    with tempfile.TemporaryFile() as sent, tempfile.TemporaryFile() as received:
        sent.write(script + json.dumps(request | {"folder": place.instance}).encode() + b"\n")
        if files:
            host.send_files(files, host.listing(files, [""]), sent)
        sent.seek(0)
        done = subprocess.run(command, stdin=sent, stdout=received, stderr=subprocess.PIPE)
        received.seek(0)
        if done.returncode or not any(line.endswith(host.ANSWER) for line in received):
            said = (done.stderr.decode(errors="replace").strip().splitlines() or ["no answer"])[-1]
            raise OutageError(
                f"{place.region}: {said.rstrip('.')}. Check that `ssh {place.region} python3 -V` "
                "works without a question. If the machine is gone, use task=cancel approve=true."
            )
        yield received
