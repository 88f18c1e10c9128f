"""This machine's Rust and linker, packed for a pod, which has neither and no network."""

import re
import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from tests.rehearsal.network import CLIENT_ADDRESS
from tests.rehearsal.programs import run

_UNUSED = re.compile(r"/include/|/share/|san\b|lto1|lto-dump|gcov")


def pack(archive):
    """A tar archive to unpack at /. Rust lands in /root/.cargo, where rustup's would be."""
    sysroot = str(next(Path("/root/.rustup/toolchains").glob("*"), ""))  # HOME is the sandbox's
    if not sysroot:
        pytest.skip("root has no Rust from rustup")
    listed = run("dpkg", "--listfiles", "gcc-12", "libgcc-12-dev", "libc6-dev").split()
    files = [name for name in listed if not Path(name).is_dir() and not _UNUSED.search(name)]
    (link := archive.with_name("cc")).symlink_to("gcc-12")
    moves = (f"s,^{sysroot[1:]},root/.cargo,S", f"s,^{str(link)[1:]},usr/bin/cc,S")
    rust = (f"{sysroot}/{name}" for name in ("bin/cargo", "bin/rustc", "lib"))
    run("tar", "-cf", archive, *(f"--transform={move}" for move in moves), link, *rust, *files)
    return archive


@contextmanager
def served(archive):
    """Yields a shell command with which a pod installs it."""
    handler = partial(SimpleHTTPRequestHandler, directory=archive.parent)
    with HTTPServer((CLIENT_ADDRESS, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://{CLIENT_ADDRESS}:{server.server_port}/{archive.name}"
            yield f"curl -sSf {url} | tar -x -C /"
        finally:
            server.shutdown()
