"""Programs that the rehearsal takes from Debian and conda-forge."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

DEBIAN_PACKAGE_OF = {
    "debootstrap": "debootstrap",
    "git": "git",
    "ip": "iproute2",
    "ps": "procps",
    "rsync": "rsync",
    "ssh": "openssh-client",
    "tini": "tini",
    "unshare": "util-linux",
}


class RehearsalError(Exception):
    """The rehearsal could not be set up; the message says why."""


def run(*command: str | Path, env: dict[str, str] | None = None) -> str:
    """Run a set-up step, whose output is of interest only when it fails."""
    words = [str(word) for word in command]
    done = subprocess.run(words, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RehearsalError(
            f"{' '.join(words)} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}"
        )
    return done.stdout


def install_missing() -> None:
    missing = [package for name, package in DEBIAN_PACKAGE_OF.items() if not shutil.which(name)]
    if missing:
        _update_apt()
        unattended = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        run("apt-get", "install", "--yes", "--no-install-recommends", *missing, env=unattended)


def debian_mirror() -> str:
    """The mirror from which this machine takes Debian."""
    query = ("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    if not run(*query):
        _update_apt()
    mirrors = run(*query).split()
    if not mirrors:
        raise RehearsalError("apt knows no Debian mirror. Run the rehearsal on Debian 12.")
    return mirrors[0]


def install_from_conda_forge(prefix: Path, *arguments: str) -> None:
    if not shutil.which("micromamba"):
        raise RehearsalError("micromamba is not on the PATH. Install it: it fetches conda-forge.")
    channel = ("--override-channels", "--channel", "conda-forge")
    run("micromamba", "create", "--yes", "--always-copy", "--prefix", prefix, *channel, *arguments)


def _update_apt() -> None:
    # A third party's broken source fails the update, yet Debian's own lists still arrive.
    subprocess.run(["apt-get", "update"], capture_output=True)


def require_root(why: str) -> None:
    if sys.platform != "linux" or os.geteuid() != 0:
        raise RehearsalError(f"This needs root on Debian: {why}. Run it with sudo.")


def exec_sealed(arguments: list[str], env: dict[str, str]) -> NoReturn:
    """Become Python with these arguments, with mounts of its own and only loopback.

    The kernel ends all that it starts along with the PID namespace, even after kill -9.
    """
    sandbox = ("unshare", "--mount", "--net", "--pid", "--mount-proc", "--fork", "--kill-child")
    with_loopback = ("sh", "-c", 'ip link set lo up && "$@"', "sh")  # the shell reaps orphans
    direct = {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
    os.execvpe(sandbox[0], [*sandbox, *with_loopback, sys.executable, *arguments], direct)
