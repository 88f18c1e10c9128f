"""Folders that are slow to build, kept outside the repository and named by their inputs."""

import fcntl
import hashlib
import json
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

import platformdirs

FORGET_AFTER_SECONDS = 7 * 24 * 3600


def root() -> Path:
    return platformdirs.user_cache_path("spotswarm-rehearsal")


def cached(name: str, inputs: object, build: Callable[[Path], None]) -> Path:
    """Return the folder that `build` fills for these inputs, building it the first time.

    A build is renamed into place only once it is whole, so an interrupted one is never used.
    """
    shelf = root() / name
    shelf.mkdir(parents=True, exist_ok=True)
    folder = shelf / hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16]
    with shelf.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            _forget_unused(shelf)
            print(f"Building {name} in {folder}", file=sys.stderr, flush=True)
            started = time.monotonic()
            partial = shelf / "partial"
            if partial.exists():
                shutil.rmtree(partial)
            partial.mkdir()
            build(partial)
            partial.rename(folder)
            print(f"Built {name} in {time.monotonic() - started:.0f} s", file=sys.stderr)
        folder.touch()
    return folder


def _forget_unused(shelf: Path) -> None:
    # Not at once: another checkout may be running on other inputs.
    for folder in list(shelf.iterdir()):
        if time.time() - folder.stat().st_mtime > FORGET_AFTER_SECONDS:
            doomed = folder.rename(folder.with_suffix(".old"))
            shutil.rmtree(doomed)
