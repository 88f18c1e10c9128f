"""The parent of a user's program. It ends as the program does, after killing all that is left.

As a subreaper it inherits every orphan, so that not even a daemon escapes. It runs as a script.
"""

import ctypes
import os
import signal
import sys
from contextlib import suppress
from subprocess import Popen

import psutil

_SET_CHILD_SUBREAPER = 36


def main(arguments: list[str]) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)  # those for the group are meant for the program
    try:
        program = Popen(arguments)
    except OSError as error:
        sys.exit(
            f"Could not start {arguments[0]}: {error.strerror}. It must be on the PATH, or an "
            "executable file of the project, named from its root as in ./train."
        )
    while (ended := os.wait())[0] != program.pid:
        pass
    while children := psutil.Process().children(recursive=True):
        for child in children:
            with suppress(psutil.Error):
                child.kill()
        os.wait()
    if (code := os.waitstatus_to_exitcode(ended[1])) < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    main(sys.argv[1:])
