"""A user with a SkyPilot of their own, which can be frozen while the other scenarios go on."""

import shutil
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.rehearsal import client
from tests.rehearsal.cloud import Cloud
from tests.rehearsal.user import User, resume, suspend

WITH_PASSWD = 'mount --bind "$0" /etc/passwd && exec "$@"'


class Laptop(User):
    def __init__(self, cloud: Cloud, folder: Path, started: Callable[[], None]) -> None:
        super().__init__(cloud, folder)
        self._started = started  # called once its job is under way
        self._scratch = folder / "laptop"
        env = client.make_home(self._scratch, Path(cloud.env["PIP_FIND_LINKS"]))
        with socket.create_server(("127.0.0.1", 0)) as free:
            env[client.PORT_VARIABLE] = str(free.getsockname()[1])
        passwd = self._scratch / "passwd"
        passwd.write_text(client.passwd_with(env["HOME"]))
        self.wrapper = ["unshare", "--mount", "sh", "-c", WITH_PASSWD, str(passwd)]
        self.env |= env
        began = time.monotonic()
        self._namespace = _mount_namespace(client.start_skypilot(env, self.wrapper))
        self.start_seconds = time.monotonic() - began  # a measure of how busy the machine is

    @contextmanager
    def asleep(self) -> Iterator[None]:
        """Freeze its commands, SkyPilot's server and the controller, as a closed lid does."""
        running = [c.process.pid for c in self.commands if c.process.poll() is None]
        frozen = suspend([*map(psutil.Process, running), *self._skypilot()])
        self._started()
        try:
            yield
        finally:
            resume(frozen)

    def go_home(self) -> None:
        super().go_home()
        for process in suspend(self._skypilot()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        shutil.rmtree(client.ssh_sockets(self._scratch), ignore_errors=True)

    def _skypilot(self) -> list[psutil.Process]:
        """All that the server started shares its namespace, even what has detached from it."""
        return [p for p in psutil.process_iter() if _mount_namespace(p.pid) == self._namespace]


def _mount_namespace(pid: int) -> Path | None:
    with suppress(OSError):
        return Path(f"/proc/{pid}/ns/mnt").readlink()
    return None
