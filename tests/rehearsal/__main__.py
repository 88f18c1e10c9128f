"""Usage: python -m tests.rehearsal [--hold | PYTEST ARGUMENTS]

Runs whole rentals through the real SkyPilot, against stand-ins for RunPod, Vast and SageMaker.
Pods are Debian systems in namespaces, with no GPU and no route out, so they can install only
`JOB_PACKAGES` in `image.py`. This cannot show that a provider behaves like its stand-in.

It needs root on Debian 12, with apt, pip and micromamba. The first run builds the pod image in
~/.cache/spotswarm-rehearsal, which is safe to delete; a CPU build of torch saves gigabytes there.
All scenarios take 90 minutes on two cores, and `-m ci` runs those of CI. Messages are checked
against runpod-v2.openapi.json and vast.openapi.yaml if ../shared/data/provider-apis has them.

A scenario is a test in this folder that takes the `user` or `laptop` fixture; `cloud.py` has what
it can do to the cloud, which all scenarios share. Each launch must end with no pod, and with a
ledger that is never below the stand-in's log and at most 10% or 90 seconds a rental above it.

A failed run keeps its scratch folder, with rentals.json, SkyPilot's logs in home/, each pod's in
pods/ and each scenario's in tmp/. `--hold` keeps the cloud up until Ctrl-C, and prints the path
of a script that runs a command inside it.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.rehearsal import client, s3
from tests.rehearsal.image import pod_image
from tests.rehearsal.programs import RehearsalError, install_missing, require_root
from tests.services import postgres

# Each link dies with the one before, and the kernel ends everything else along with tini. So
# no process or mount outlives this one, even after kill -9.
SANDBOX = """
exec setpriv --pdeathsig KILL unshare --net --mount --pid --ipc --mount-proc --fork --kill-child \
    tini -- "$0" -m tests.rehearsal.sandbox "$SCRATCH" $$ "$@"
"""


def run_sandbox(scratch: Path, arguments: list[str]) -> int:
    # The sandbox finds the cache by HOME, since its /etc/passwd names another.
    env = os.environ | {"HOME": str(Path.home()), "SCRATCH": str(scratch)}
    sandbox = subprocess.Popen(["sh", "-c", SANDBOX, sys.executable, *arguments], env=env)
    # Ctrl-C reaches the sandbox by itself; stay to say where the logs are.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sandbox.kill())
    code = sandbox.wait()
    return code if code >= 0 else 128 - code


def main(arguments: list[str]) -> int:
    try:
        require_root("it makes namespaces and mounts")
        install_missing()
        s3.install()
        postgres.install()
        pod_image()
    except RehearsalError as error:
        print(error, file=sys.stderr)
        return 2

    scratch = Path(tempfile.mkdtemp(prefix="rehearsal-"))
    code = run_sandbox(scratch, arguments)
    shutil.rmtree(client.ssh_sockets(scratch), ignore_errors=True)
    if code == 0:
        shutil.rmtree(scratch)
    else:
        print(f"The logs of SkyPilot, the pods and the rentals are in {scratch}", file=sys.stderr)
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
