"""Finds all that a test's programs started, even what has detached, by a mark it inherits."""

import uuid
from contextlib import contextmanager, suppress

import psutil

from runner import reaper

_VARIABLE = "REHEARSAL_MARK"


@contextmanager
def marked(environment):
    """Yield the environment with a mark, and a way to list its processes, which end here."""
    mark = uuid.uuid4().hex

    def processes():
        return reaper.marked(_VARIABLE, mark)

    try:
        # A process's title would otherwise overwrite its environment.
        yield environment | {_VARIABLE: mark, "SPT_NOENV": "1"}, processes
    finally:
        while left := processes():
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(left, timeout=1)
