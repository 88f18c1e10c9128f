"""The comparison with peers runs in an environment that has few of our dependencies."""

import re
import subprocess
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.models import __main__ as peers

# These run in the project's own environment.
AT_HOME = {"__main__", "quality", "scaling"}


def test_the_peers_environment_has_all_that_our_side_imports():
    folder = Path(peers.__file__).parent
    source = "\n".join(f.read_text() for f in folder.glob("*.py") if f.stem not in AT_HOME)
    modules = sorted(set(re.findall(r"^from (runner\S*|benchmarks\.presets) ", source, re.M)))
    declared = {canonicalize_name(Requirement(each).name) for each in requires("spotswarm")}
    absent = declared - {"spotswarm", "torch", "numpy", *peers.OURS}
    blocked = [
        module
        for module, owners in packages_distributions().items()
        if absent.issuperset(map(canonicalize_name, owners))
    ]
    assert "runner.train.loop" in modules and "ray" in blocked
    block = f"import sys; sys.modules.update(dict.fromkeys({blocked}))"
    program = f"{block}; import {', '.join(modules)}"
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=folder.parents[1], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
