"""What spotswarm adds to a program's own time, and what large outputs cost it.

added: a search of trials of a minute, from start to exit ÷ the same trials run bare, less 1.
It includes the start of Python and Ray, and the program's first epoch, which is run to measure it.
added_in_trials: the same for the time within trials, in which each is saved once.
peak_mb, store_mb: for one trial that writes 2 GB, is saved while it runs, and is promoted.
lines: CPU time for 100,000 scores ÷ that for 10,000.
Run it on an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

_YAML = """name: bench
command: [python, train.py, "{dir}", "{x}", "{epochs}", "{seconds}", "{megabytes}"]
score: 'loss=(\\S+)'
params: {x: 0.5, seconds: 60, megabytes: 10}
space: {x: {low: 0.0, high: 1.0}}
"""
# It computes for a fixed CPU time, so that a pause or a wait for the processor counts against us.
_TRAIN = """import os, sys, time
folder, x, epochs, seconds, megabytes = sys.argv[1], *map(float, sys.argv[2:])
for part in range(2):
    with open(f"{folder}/weights-{part}", "wb") as file:
        for _ in range(int(megabytes / 2)):
            file.write(os.urandom(10**6))
began = time.process_time()
for epoch in range(1, int(epochs) + 1):
    while time.process_time() < began + seconds * epoch / epochs:
        pass
    print(f"epoch {epoch} loss={x + 1 / epoch}")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=6)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["SPOTSWARM_HOME"] = f"{scratch}/home"
        Path("model").mkdir()
        Path("model/bench.yaml").write_text(_YAML)
        Path("model/train.py").write_text(_TRAIN)

        began = time.monotonic()
        bare = [sys.executable, "model/train.py", scratch, "0.5", "60", "60", "10"]
        subprocess.run(bare, check=True, stdout=subprocess.DEVNULL)
        own = trials * (time.monotonic() - began)
        search = (f"search.trials={trials}", "search.parallel=1", "search.prune=false")
        seconds, _, record = run(*search, "train.epochs=60", "train.checkpoint_seconds=45")
        figures = {"added": seconds / own - 1}
        figures["added_in_trials"] = sum(trial["seconds"] for trial in record["trials"]) / own - 1

        large = ("model.params.megabytes=2000", "model.params.seconds=15", "store=large")
        _, usage, record = run("search=none", *large, "train.checkpoint_seconds=10", "promote=true")
        run_folder = Path("large", record["run_id"])
        sizes = {file.stat().st_ino: file.stat().st_size for file in run_folder.rglob("*")}
        figures |= {"peak_mb": usage.ru_maxrss * 1024 / 1e6, "store_mb": sum(sizes.values()) / 1e6}

        quick = ("search=none", "model.params.seconds=0")
        few, many = (run(*quick, f"train.epochs={n}")[1].ru_utime for n in (10_000, 100_000))
        print(json.dumps({k: round(v, 3) for k, v in (figures | {"lines": many / few}).items()}))


def run(*words: str) -> tuple[float, Any, dict[str, Any]]:
    """A command's seconds, its use of resources, and its record."""
    command = [sys.executable, "-m", "runner", "--config-dir", ".", "model=bench", "output=json"]
    began = time.monotonic()
    with subprocess.Popen([*command, *words], stdout=subprocess.PIPE) as process:
        assert process.stdout
        record, usage = json.load(process.stdout), os.wait4(process.pid, 0)[2]
    return time.monotonic() - began, usage, record


if __name__ == "__main__":
    main()
