"""Ends the processes of one private Ray once its driver has gone, and removes its scratch folder.

Ray's agents outlive a killed driver by many seconds. This script waits on a pipe that only the
driver holds open. It then ends, by id, the processes whose environment has that driver's mark.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def marked(variable: str, scratch: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get(variable) == scratch:
                found.append(process)
    return found


def main(variable: str, scratch: str) -> None:
    sys.stdin.buffer.read()
    for _ in range(5):  # again, for any that were starting meanwhile
        if not (processes := marked(variable, scratch)):
            break
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=0.5)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
