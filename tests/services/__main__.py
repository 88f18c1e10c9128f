"""Usage: python -m tests.services [PYTEST ARGUMENTS]"""

import os
import shutil
import sys

from tests.rehearsal.programs import RehearsalError
from tests.services import SEALED, postgres, prometheus, vault
from tests.services.programs import install_from_debian

# The kernel ends every server along with the PID namespace, even after kill -9.
SANDBOX = ("unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child")
WITH_LOOPBACK = ("sh", "-c", 'ip link set lo up && exec "$@"', "sh")
# Unlike a path on the command line, testpaths yields to a path that the user names.
PYTEST = ("-m", "pytest", "--override-ini", "testpaths=tests/services tests/ledger")


def main(arguments: list[str]) -> int:
    if sys.platform != "linux" or os.geteuid() != 0:
        print(
            "These tests need root on Debian: they install servers and make namespaces.\n"
            f"Run: sudo {sys.executable} -m tests.services",
            file=sys.stderr,
        )
        return 2
    try:
        if not shutil.which("ip"):
            install_from_debian("iproute2")
        for server in (postgres, prometheus, vault):
            server.install()
    except RehearsalError as error:
        print(error, file=sys.stderr)
        return 2
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    command = [*SANDBOX, *WITH_LOOPBACK, sys.executable, *PYTEST, *arguments]
    os.execvpe(command[0], command, env | {SEALED: "1"})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
