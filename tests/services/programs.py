"""Fetching a server's program, and running it for as long as a test needs it."""

import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tests.rehearsal.cache import cached
from tests.rehearsal.programs import RehearsalError, run

START_SECONDS = 120


def install_from_debian(*packages: str) -> None:
    _update_apt()
    _install(packages)


def unpacked_from_debian(name: str, package: Callable[[], str] | None = None) -> Path:
    """The root of a package's files. Installing a server would start it, now and at every boot."""

    def unpack(into: Path) -> None:
        _update_apt()
        run("env", "--chdir", into, "apt-get", "download", package() if package else name)
        (archive,) = into.glob("*.deb")
        needed = run("dpkg-deb", "--field", archive, "Depends")
        _install(re.findall(r"(?:^|, )(lib(?!js-)[^\s,]+|tzdata)", needed))
        run("dpkg-deb", "--extract", archive, into)
        archive.unlink()

    return cached(name, Path("/etc/debian_version").read_text(), unpack)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get(url: str) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=30) as answer:
        return answer.read().decode()


@contextmanager
def running(
    command: Sequence[str | Path],
    folder: Path,
    ask: Callable[[], object],
    env: dict[str, str] | None = None,
    stop: signal.Signals = signal.SIGKILL,
) -> Iterator[None]:
    """Run a server in `folder`, from the moment that `ask` no longer raises."""
    log = folder / "server.log"
    own = {"HOME": str(folder), "PATH": os.defpath} | (env or {})
    with log.open("a") as output:
        server = subprocess.Popen(
            command, cwd=folder, env=own, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                ask()
                break
            except Exception as error:
                if server.poll() is not None or time.monotonic() > deadline:
                    said = log.read_text()[-3000:]
                    raise RehearsalError(f"A server did not start ({error}):\n{said}") from error
                time.sleep(0.2)
        yield
    finally:
        server.send_signal(stop)
        server.wait()


def _install(packages: Sequence[str]) -> None:
    options = ("--yes", "--no-install-recommends", "--no-upgrade")
    unattended = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    run("apt-get", "install", *options, *packages, env=unattended)


def _update_apt() -> None:
    # A third party's broken source fails the update, yet Debian's own lists still arrive.
    subprocess.run(["apt-get", "update"], capture_output=True)
