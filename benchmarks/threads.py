"""What the default threads cost on a busy machine, and what they gain on an idle one.

Each figure is the training time of `search=none` with the default threads ÷ that with one thread,
as the median of alternating runs. `busy` runs beside four processes that spin.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

_JOB = ("search=none", "train.epochs=1", "output=json")
_MODELS = {
    "mamba2": ("model=mamba2", "train.steps_per_epoch=100"),
    "ppo": ("model=ppo", "train.steps_per_epoch=50"),
    # Large enough to get several threads by default.
    "wide": ("model.params.width=256", "model.params.batch=64", "train.steps_per_epoch=3"),
}
_ROUNDS, _SPINNERS = 3, 4


@contextmanager
def busy(processes: int) -> Iterator[None]:
    with ExitStack() as running:
        for _ in range(processes):
            spinner = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            running.enter_context(spinner)
            running.callback(spinner.kill)
        yield


def seconds(*overrides: str) -> float:
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, "-m", "runner", *_JOB, *overrides, f"store={store}"]
        done = subprocess.run(command, capture_output=True, check=True)
    return json.loads(done.stdout)["trials"][0]["seconds"]


def main() -> None:
    ratios = {}
    for load, processes in (("idle", 0), ("busy", _SPINNERS)):
        with busy(processes):
            for name, job in _MODELS.items():
                pairs = [(seconds(*job), seconds(*job, "search.threads=1")) for _ in range(_ROUNDS)]
                default, one = map(median, zip(*pairs, strict=True))
                ratios[f"{name}_{load}"] = round(default / one, 2)
                print(f"{name}, {load}: {default:.1f} s, and {one:.1f} s on one thread", flush=True)
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
