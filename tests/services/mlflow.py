"""The real MLflow server, in a virtual environment of its own, with its telemetry off."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from signal import SIGTERM

from tests.rehearsal.cache import cached
from tests.rehearsal.programs import run
from tests.services.programs import free_port, get, running

MLFLOW = "mlflow==3.18.0"
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # more processes, which nothing here uses
}


def install() -> Path:
    """The environment's Python, installed the first time."""

    def build(into: Path) -> None:
        run(sys.executable, "-m", "venv", into)
        run(into / "bin/python", "-m", "pip", "install", "--no-compile", MLFLOW)

    return cached("mlflow", [MLFLOW, sys.version], build) / "bin/python"


@contextmanager
def serve(folder: Path) -> Iterator[str]:
    """Yield its address."""
    port = free_port()
    uri, store = f"http://127.0.0.1:{port}", f"--backend-store-uri=sqlite:///{folder}/mlflow.db"
    command = [install(), "-m", "mlflow", "server", store, f"--port={port}", "--workers=1"]
    with running(command, folder, lambda: get(f"{uri}/health"), QUIET, SIGTERM):
        yield uri
