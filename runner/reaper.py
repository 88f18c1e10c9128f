"""Ends the processes of a private Ray or of a user's program, and removes their scratch folder.

They would outlive a killed driver. This script waits on a pipe that only the driver holds open. It
then ends, by id, the processes whose environment has that driver's mark, and their children. It
also prints an error if the driver was killed: when a part of Ray dies, Ray ends it with no message.
"""

import os
import shutil
import sys
from contextlib import suppress

import psutil

_ABRUPT = (
    "Error: This process or its Ray was killed, perhaps for lack of memory. Finished trials are "
    "saved. Repeat the command; if it happens again, lower search.parallel.\n"
)


def marked(variable: str, scratch: str) -> list[psutil.Process]:
    """The processes whose environment has this mark."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(variable) == scratch:
                found.append(process)
    return found


def main(variable: str, scratch: str) -> None:
    if not sys.stdin.buffer.read():  # a driver that ends in good order says so
        with suppress(OSError):
            os.write(2, _ABRUPT.encode())
    for _ in range(5):  # again, for any that were starting meanwhile
        if not (processes := marked(variable, scratch)):
            break
        for process in list(processes):  # a child may have been given another environment
            with suppress(psutil.Error):
                processes += process.children(recursive=True)
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=0.5)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
