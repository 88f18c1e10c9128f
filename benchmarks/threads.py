"""What the default threads cost on a busy machine, and what they gain on an idle one.

Each figure is the training time of `search=none` with the default threads ÷ that with one thread,
as the median over short pairs of runs in one process. `busy` runs beside four processes that spin.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

from runner.config.composer import Composer

_JOB = ("search=none", "train.epochs=1")
_MODELS = {
    "mamba2": ("model=mamba2", "train.steps_per_epoch=20"),
    "ppo": ("model=ppo", "train.steps_per_epoch=10"),
    # Large enough to get several threads by default.
    "wide": ("model.params.width=256", "model.params.batch=64", "train.steps_per_epoch=1"),
}
_PAIRS, _SPINNERS = 11, 4


@contextmanager
def busy(processes: int) -> Iterator[None]:
    with ExitStack() as running:
        for _ in range(processes):
            spinner = subprocess.Popen([sys.executable, "-c", "while True: pass"])
            running.enter_context(spinner)
            running.callback(spinner.kill)
        yield


def ratio(*overrides: str) -> float:
    import torch  # only now, after main() has set how idle threads wait

    from runner.ingest.load import load_bars
    from runner.market.dataset import dataset_for
    from runner.train.workload import NetworkWorkload

    (job,) = Composer().jobs([*_JOB, *overrides])
    workload = NetworkWorkload(
        job.model, dataset_for(load_bars(job.dataset), job.dataset), job.train
    )

    def seconds(threads: int | None) -> float:
        workload.use_threads(threads)
        return workload.train(job.model.params, device=torch.device("cpu")).seconds

    seconds(None)  # to warm up
    print(f"{' '.join(overrides)}: {torch.get_num_threads()} threads by default", flush=True)
    return median(seconds(None) / seconds(1) for _ in range(_PAIRS))


def main() -> None:
    # As the command line does. It must be set before torch is imported.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    ratios = {}
    for load, processes in (("idle", 0), ("busy", _SPINNERS)):
        with busy(processes):
            for name, job in _MODELS.items():
                ratios[f"{name}_{load}"] = round(ratio(*job), 2)
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
