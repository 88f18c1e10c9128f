"""Debian's PostgreSQL, on loopback and behind a password."""

import os
import re
import secrets
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg2

from tests.rehearsal.programs import run
from tests.services.programs import free_port, running, unpacked_from_debian

USER = "spotswarm"
_PROGRAMS = "usr/lib/postgresql/*/bin/initdb"
# It refuses to run as root. Under this name it can still reach root's folders.
_AS_NOBODY = ("unshare", "--user", "--map-user=65534", "--map-group=65534")


def install() -> Path:
    """The folder of its programs: this machine's own, or else fetched the first time."""
    found = [*Path("/").glob(_PROGRAMS)]
    return max(found or unpacked_from_debian("postgresql", _package).glob(_PROGRAMS)).parent


@contextmanager
def serve(folder: Path) -> Iterator[str]:
    """Yield the URL of an empty database. The same folder again brings the same server back."""
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    programs, data = install(), folder / "data"
    unprivileged = _AS_NOBODY if os.geteuid() == 0 else ()
    if not data.exists():
        (folder / "password").write_text(secrets.token_hex(12))
        (folder / "port").write_text(str(free_port()))
        login = (f"--username={USER}", f"--pwfile={folder / 'password'}", "--auth=scram-sha-256")
        plain = ("--encoding=UTF8", "--no-locale", "--no-sync")
        run(*unprivileged, programs / "initdb", *login, *plain, data)
    password, port = ((folder / name).read_text() for name in ("password", "port"))
    url = f"postgresql://{USER}:{password}@127.0.0.1:{port}/postgres"
    settings = (
        f"--port={port}",
        "--listen_addresses=127.0.0.1",
        "--unix_socket_directories=",
        "--dynamic_shared_memory_type=mmap",
        "--fsync=off",
        "--timezone=America/Chicago",  # not UTC, which would hide a query that depends on it
    )
    command = [*unprivileged, programs / "postgres", "-D", data, *settings]
    with running(command, folder, lambda: psycopg2.connect(url).close(), stop=signal.SIGINT):
        yield url


def fresh_database(url: str) -> str:
    """The URL of a new database on the same server."""
    name = f"ledger_{secrets.token_hex(4)}"
    with closing(psycopg2.connect(url)) as db:
        db.autocommit = True
        db.cursor().execute(f"CREATE DATABASE {name}")
    return f"{url.rpartition('/')[0]}/{name}"


def _package() -> str:
    return re.findall(r"Depends: (postgresql-\d+)", run("apt-cache", "depends", "postgresql"))[0]
