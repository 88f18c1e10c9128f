"""Programs of a few lines of shell, as a user's project."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.drive import ROOT

WORKSPACE = ROOT.parent / "shared/data/cargo-workspace"
CARGO_YAML = r"""name: mamba
source: ../..
build: [cargo, build, --release, --examples]
command: [target/release/examples/train_mamba2_parquet, --parquet-file, "{bars_csv}", --epochs, "{epochs}", --learning-rate, "{lr}"]
score: 'val_loss=(\S+)'
outputs: [ml/trained_models]
params: {lr: 5.0e-5}
space: {lr: {low: 1.0e-6, high: 1.0e-3, log: true}}
"""  # noqa: E501
SCORE = """echo '{"objective": 1}'\n"""


def program(script, *arguments, name="p", folder="cfg", **keys):
    """Write a script and its YAML, and return the words that run it once."""
    place = Path(folder, "model")
    place.mkdir(parents=True, exist_ok=True)
    Path(place, keys.get("source", "."), f"{name}.sh").write_text(script)
    keys = {"name": name, "command": ["sh", f"{name}.sh", *arguments]} | keys
    (place / f"{name}.yaml").write_text(yaml.safe_dump(keys))
    return ("--config-dir", folder, f"model={name}", "search=none", "output=json")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def cargo_workspace(target, more=""):
    if not WORKSPACE.exists():
        pytest.skip("../shared is not here")
    shutil.copytree(WORKSPACE, target)
    write({Path(target, "tune/model/mamba.yaml"): CARGO_YAML + more})
    return ("--config-dir", f"{target}/tune", "model=mamba", "search.trials=4", "promote=true")
