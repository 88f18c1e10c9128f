"""A user with a SkyPilot of their own, which can be frozen while the other scenarios go on."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.rehearsal import client
from tests.rehearsal.cloud import Cloud
from tests.rehearsal.user import User, resume, suspend
from tests.services.programs import free_port

WITH_PASSWD = 'mount --bind "$0" /etc/passwd && exec "$@"'


class Laptop(User):
    drivers = True  # its own settings for SkyPilot name our plugin

    def __init__(self, cloud: Cloud, folder: Path, started: Callable[[], None]) -> None:
        super().__init__(cloud, folder)
        self.started = started  # called once its job is under way
        self._scratch = folder / "laptop"
        env = client.make_home(self._scratch, Path(cloud.env["PIP_FIND_LINKS"]), self.drivers)
        env[client.PORT_VARIABLE] = str(free_port())
        passwd = self._scratch / "passwd"
        passwd.write_text(client.passwd_with(env["HOME"]))
        self.wrapper = ["unshare", "--mount", "sh", "-c", WITH_PASSWD, str(passwd)]
        self.env |= env
        self._prepare(env)

    def _prepare(self, env: dict[str, str]) -> None:
        began = time.monotonic()
        self._namespace = _mount_namespace(client.start_skypilot(env, self.wrapper))
        self.start_seconds = time.monotonic() - began  # a measure of how busy the machine is

    @contextmanager
    def asleep(self) -> Iterator[None]:
        """Freeze its commands, SkyPilot's server and the controller, as a closed lid does."""
        running = [c.process.pid for c in self.commands if c.process.poll() is None]
        frozen = suspend([*map(psutil.Process, running), *self.skypilot()])
        self.started()
        try:
            yield
        finally:
            resume(frozen)

    def go_home(self) -> None:
        super().go_home()
        for process in suspend(self.skypilot()):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        shutil.rmtree(client.ssh_sockets(self._scratch), ignore_errors=True)

    def skypilot(self) -> list[psutil.Process]:
        """All that the server started shares its namespace, even what has detached from it."""
        return [p for p in psutil.process_iter() if _mount_namespace(p.pid) == self._namespace]


class PlainLaptop(Laptop):
    """Its SkyPilot server was started without our drivers."""

    drivers = False


class NewLaptop(Laptop):
    """SkyPilot has never run on it: there is neither a server nor a settings file."""

    drivers = False

    def _prepare(self, env: dict[str, str]) -> None:
        Path(env["HOME"], ".sky/config.yaml").unlink()

    def skypilot(self) -> list[psutil.Process]:
        processes = psutil.process_iter(["environ"])
        return [p for p in processes if (p.info["environ"] or {}).get("HOME") == self.env["HOME"]]


def _mount_namespace(pid: int) -> Path | None:
    with suppress(OSError):
        return Path(f"/proc/{pid}/ns/mnt").readlink()
    return None
