"""python -m benchmarks.models [parity] [speed] [reward] [goal] [mamba2] [tft] [dqn] [ppo]

Without arguments, runs every part for every model. The peers' dependencies clash with SkyPilot's,
so the comparison runs in a virtual environment of its own, which is kept for the next time.
"""

import os
import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

PEERS = ("transformers==5.27.*", "pytorch-forecasting==1.8.*", "stable-baselines3==2.9.*")
OURS = ("holidays", "psutil", "pyarrow", "safetensors", "pyyaml", "tzdata")
QUIET = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "PYTHONWARNINGS": "ignore",
}


def peers_python() -> Path:
    home = user_cache_path("spotswarm") / "peers"
    python, marker = home / "bin" / "python", home / "installed.txt"
    torch = f"torch=={version('torch').partition('+')[0]}"
    wanted = [torch, *PEERS, *OURS]
    if not marker.exists() or marker.read_text().split() != wanted:
        print(f"Installing the peers in {home}", file=sys.stderr)
        venv.create(home, with_pip=True, symlinks=True)
        # Torch goes first, so that no peer brings in another build of it.
        for packages in ([torch], wanted):
            command = [str(python), "-m", "pip", "install", "--quiet", *packages]
            subprocess.run(command, check=True, stdout=sys.stderr)
        marker.write_text("\n".join(wanted))
    return python


def main() -> int:
    command = [str(peers_python()), "-m", "benchmarks.models.compare", *sys.argv[1:]]
    environment = os.environ | QUIET | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    return subprocess.run(command, cwd=Path(__file__).parents[2], env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
