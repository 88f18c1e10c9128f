"""A pod: the image in namespaces of its own, on the bridge, running its start command."""

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from tests.rehearsal import network
from tests.rehearsal.image import SYSTEM_PATH, Image
from tests.rehearsal.programs import run

ENV = {"PATH": SYSTEM_PATH, "LANG": "C.UTF-8", "UV_OFFLINE": "1", **network.OFFLINE_ENV}
KEPT = ("sky_logs", ".sky/skylet.log", ".sky/sky_ray.yml", ".spotswarm")

# Runs in the pod's new network namespace; its parent is still in the bridge's.
JOIN_BRIDGE = """
name=$1 link=$2 address=$3 bridge=$4
shift 4
echo "$name" > /proc/sys/kernel/hostname
ip link add eth0 type veth peer name "$link" netns $PPID
nsenter --target $PPID --net ip link set "$link" master "$bridge" up
ip address add "$address/24" dev eth0
ip link set eth0 up
ip link set lo up
exec "$@"
"""


class Pod:
    """Starts at once. What it writes is in `folder`/live/disk; its logs go to `folder`/disk."""

    def __init__(
        self,
        image: Image,
        folder: Path,
        address: str,
        command: Sequence[str],
        env: Mapping[str, str],
        volume: tuple[Path, str] | None = None,
    ) -> None:
        self._image, self._folder, self._address, self._command = image, folder, address, command
        self._starts = 0
        name, live, disk = f"pod{folder.name}", folder / "live", folder / "live/disk"
        # In memory: a job's venv is some 40,000 links, which took minutes to delete from a disk.
        live.mkdir(parents=True)
        run("mount", "-t", "tmpfs", "tmpfs", live)
        (disk / "etc").mkdir(parents=True)
        (disk / "root").mkdir(mode=0o700)
        (disk / "etc/hosts").write_text(f"127.0.0.1 localhost\n{address} {name}\n")
        (disk / "etc/resolv.conf").write_text("")
        # sshd passes on none of its own environment, but reads this file for every session.
        (disk / "etc/environment").write_text("".join(f"{k}={v}\n" for k, v in ENV.items()))
        network.silence_ray(disk / "root")

        mounted = {"VOLUME": str(volume[0]), "MOUNT": volume[1]} if volume else {}
        self._env = {**ENV, **env, **mounted, "HOME": "/root"}
        self._start()

    def restart(self) -> None:
        """End every process, and run the start command again on the same disk."""
        self._stop()
        self._start()

    def connect(self, up: bool) -> None:
        run("ip", "link", "set", self._link, "up" if up else "down")

    def exit_code(self) -> int | None:
        return self._process.poll()

    def terminate(self) -> None:
        for first in psutil.Process(self._process.pid).children():
            first.terminate()

    def _start(self) -> None:
        self._starts += 1
        name, live = f"pod{self._folder.name}", self._folder / "live"
        self._link = f"{name}-{self._starts}"
        join = ["sh", "-euc", JOIN_BRIDGE, "sh", name, self._link, self._address, network.BRIDGE]
        start = self._image.command(live / "disk", live / str(self._starts), *self._command)
        with (self._folder / "console.log").open("a") as console:
            self._process = subprocess.Popen(
                ["unshare", "--net", "--uts", *join, *start],
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                start_new_session=True,
            )

    def _stop(self) -> None:
        if self._process.poll() is None:
            first_processes = psutil.Process(self._process.pid).children()
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            # The kernel lets a namespace's first process go only after all the others.
            psutil.wait_procs(first_processes, timeout=30)

    def kill(self) -> None:
        """End every process in the pod with no warning, as a preemption does."""
        self._stop()
        live = self._folder / "live"
        for name in KEPT:
            source, target = live / "disk/root" / name, self._folder / "disk/root" / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, target, symlinks=True)
            elif source.exists():
                shutil.copy(source, target)
        run("umount", "--lazy", live)
