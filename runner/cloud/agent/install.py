"""On a rented machine: what the job needs installed. deploy/Dockerfile imports this file alone."""

import os
import shutil
import sys
from pathlib import Path

ALLOW_CPU = "SPOTSWARM_ALLOW_CPU"
REQUIREMENTS = "requirements.txt"
PACKAGES = (
    *("boto3", "charset-normalizer", "cronsim", "cryptography", "databento-dbn", "google-auth"),
    *("google-cloud-storage", "holidays", "jinja2", "lightgbm", "numpy", "nvidia-ml-py"),
    *("platformdirs", "psutil", "pyarrow", "pydantic", "python-calamine", "pyyaml", "rich"),
    *("ray[default,tune]", "safetensors", "scipy", "tensorboardX", "threadpoolctl", "torch"),
    "tzdata",
)
_PREBUILT = Path("/opt/spotswarm")  # by deploy/Dockerfile
_OLDEST_FOR_CUDA_13 = 7.5  # compute capability
# Set-up sends no heartbeat, so these words in its log tell home to try another host.
UNFIT = "This machine is unfit for the job:"


def cpu_allowed() -> bool:
    return os.environ.get(ALLOW_CPU) == "1"


def venv_python() -> Path:
    is_ours = _PREBUILT.is_dir() and "SPOTSWARM_STATE" not in os.environ  # not a host of the user's
    return (_PREBUILT if is_ours else Path.home() / "spotswarm-venv") / "bin/python"


def install_commands(capability: float | None) -> list[list[str]]:
    """The commands that make the job's environment, with a build of torch for this card."""
    tools = Path.home() / ".local"
    uv = shutil.which("uv") or str(tools / "bin/uv")  # SkyPilot installs it there
    python, commands = venv_python(), []
    if not Path(uv).exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
        commands.append(
            [*pip, "--disable-pip-version-check", "--upgrade", "--target", str(tools), "uv"]
        )
    if not python.exists():
        version = os.environ.get("SPOTSWARM_PYTHON", "3.11")
        commands.append(
            [uv, "venv", "-q", "--no-project", "--python", version, str(python.parents[1])]
        )
    install = [uv, "pip", "install", "--quiet", "--python", str(python)]
    if capability is not None:
        # "auto" takes the newest build that the driver runs, even if it has dropped the card.
        install += ["--torch-backend", "auto" if capability >= _OLDEST_FOR_CUDA_13 else "cu126"]
    if Path(REQUIREMENTS).exists():
        return [*commands, [*install, "--requirement", REQUIREMENTS]]
    # A checkout, launched with sky/train.yaml, composes its config on the machine.
    return [*commands, [*install, "--constraint", "constraints.txt", *PACKAGES, "hydra-core"]]
