"""python -m benchmarks.gpu_check [--device cpu] [models] [search] [resume] [large]

Checks training on a GPU and measures it, in one run. Needs only torch, NumPy, SciPy, pyarrow,
safetensors, PyYAML, psutil and threadpoolctl; nvidia-ml-py and the peers are used where they are.
"""

import argparse
import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from benchmarks.gpu_check import agreement, large, search, speed
from benchmarks.gpu_check.rig import Rig
from benchmarks.memory import measure_peak
from runner.models.registry import BUILT_IN
from runner.search.on_ray.card import CardWorker
from runner.train.device import best_device, name_of
from runner.train.unusable_card import why_unusable
from runner.train.workload import NetworkWorkload

PARTS = ("models", "search", "resume", "large")
TARGETS = {
    ("search", "times_eager"): 5,
    ("search", "times_core"): 30,
    # Only a floor: NVML calls a card busy while any kernel runs, however little of it that fills.
    ("search", "utilisation"): 0.7,
    ("large", "times_transformers"): 2,
}
Figures = dict[str, Any]


def check_model(rig: Rig, name: str, worker: CardWorker) -> Figures:
    model = rig.model(name)
    return agreement.disagreement(rig, name) | {
        "validation_error": agreement.validation_error(rig, name, worker.stepper),
        "waits_for_device": agreement.waits_for_device(rig, name),
        "fallback": NetworkWorkload(model, rig.dataset, rig.train).capture_fault(worker.stepper),
        "peak_mb": round(measure_peak(model, model.params, rig.dataset, rig.device) / 1e6, 1),
        "steps_per_s": speed.rates(rig, name, worker.stepper),
    }


def checks(rig: Rig) -> Iterator[tuple[str, str, Callable[[], Figures]]]:
    """Each check with its part and its name."""
    worker = CardWorker(rig.device)
    for name in BUILT_IN:
        yield "models", name, partial(check_model, rig, name, worker)
    yield "search", "search", partial(search.timed_search, rig, worker)
    yield "resume", "resume", partial(search.kill_and_resume, rig, worker)
    yield "large", "large", partial(large.beside_peers, rig, worker.stepper)


def is_faulty(name: str, figures: Figures) -> bool:
    """Whether something is wrong. Being slow is only a miss."""
    if any(figures.get(key) for key in ("error", "errors", "fallback", "waits_for_device")):
        return True
    if name == "resume":
        return not (figures["resumed_trials"] and figures["objective_error"] <= agreement.TOLERANCE)
    replays = figures.get("validation_error", 0) <= agreement.REPLAY_TOLERANCE
    return not (replays and figures.get("gradient_error", 0) <= agreement.TOLERANCE)


def against_targets(results: dict[str, Figures]) -> dict[str, list[str]]:
    """The targets that were missed, and those whose figure could not be had."""
    found: dict[str, list[str]] = {"missed": [], "unmeasured": []}
    for (name, key), least in TARGETS.items():
        if name in results:
            if (figure := results[name].get(key)) is None:
                found["unmeasured"].append(key)
            elif figure < least:
                found["missed"].append(key)
    return found


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", help="all, if none is named")
    parser.add_argument("--device", choices=["cpu"], help="rehearse the check itself, at toy sizes")
    options = parser.parse_args(arguments)
    if unknown := {*options.parts} - {*PARTS}:
        parser.error(f"There is no part {min(unknown)}. Choose from: {', '.join(PARTS)}.")
    if not options.device and (fault := why_unusable()):
        print(f"Nothing was checked or measured. {fault}")
        print(json.dumps({"gpu": None, "failed": ["gpu"]}))
        return 1
    rig = Rig.rehearsal() if options.device else Rig(best_device())
    gpu = name_of(rig.device) if rig.device.type == "cuda" else None
    if gpu is None and not options.device:
        print("Torch finds no CUDA GPU on this machine, so nothing was checked or measured.")
        print(json.dumps({"gpu": None}))
        return 0
    print(f"On {gpu}, with torch {torch.__version__}:" if gpu else "A rehearsal on the CPU:")
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    torch.set_num_threads(1)

    began, results = time.monotonic(), {}
    for part, name, check in checks(rig):
        if part in (options.parts or PARTS):
            try:
                results[name] = check()
            except Exception as error:  # time on a GPU is dear, so the others still run
                traceback.print_exc()
                results[name] = {"error": repr(error)}
            print(f"{time.monotonic() - began:4.0f} s  {name}: {results[name]}", flush=True)
    failed = [name for name, figures in results.items() if is_faulty(name, figures)]
    targets = against_targets(results if gpu else {})
    print(json.dumps({"gpu": gpu, "failed": failed, **targets, **results}))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
