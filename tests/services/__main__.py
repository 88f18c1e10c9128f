"""Usage: python -m tests.services [--mlflow] [PYTEST ARGUMENTS]

MLflow takes over a minute to install and start, so its tests run only with --mlflow.
"""

import os
import shutil
import sys

from tests.rehearsal.programs import RehearsalError, exec_sealed, require_root
from tests.services import SEALED, WITH_MLFLOW, mlflow, postgres, prometheus, vault
from tests.services.programs import install_from_debian

# Unlike a path on the command line, testpaths yields to a path that the user names.
PYTEST = ("-m", "pytest", "--override-ini", "testpaths=tests/services tests/ledger")


def main(arguments: list[str]) -> int:
    servers, env = [postgres, prometheus, vault], {SEALED: "1"}
    if arguments[:1] == ["--mlflow"]:
        servers, env, arguments = [*servers, mlflow], env | {WITH_MLFLOW: "1"}, arguments[1:]
    try:
        require_root("it installs servers and makes namespaces")
        if not shutil.which("ip"):
            install_from_debian("iproute2")
        for server in servers:
            server.install()
    except RehearsalError as error:
        print(error, file=sys.stderr)
        return 2
    exec_sealed([*PYTEST, *arguments], os.environ | env)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
