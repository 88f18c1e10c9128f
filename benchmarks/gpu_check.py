"""python -m benchmarks.gpu_check [--packed 4] [--seconds 10] [--device cuda]

Checks each model on a GPU against the CPU, and measures its speed, its memory and how busy it keeps
the card. Needs only torch, numpy, pyarrow, safetensors and PyYAML.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import mean

import torch
from torch.overrides import TorchFunctionMode

from benchmarks.presets import preset
from runner.data.market import Prepared, prepare
from runner.data.sample import generate_bars
from runner.models.registry import BUILT_IN
from runner.train.device import best_device, measure_peak, tensor_cores
from runner.train.learner import Learner, make_learner
from runner.train.rng import reseed

CPU = torch.device("cpu")
# Rounding can tip one of an agent's thousands of choices, which moves the gradient a little.
TOLERANCE = 1e-2


class DrawsOnTheCpu(TorchFunctionMode):
    """Gives every device the same random numbers."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.rand, torch.randint, torch.randperm):
            return func(*args, **kwargs | {"device": CPU}).to(kwargs.get("device", CPU))
        return func(*args, **kwargs)


def market() -> Prepared:
    return prepare(generate_bars(edge=0.3), horizon=5)


def learner_of(name: str, prepared: Prepared, device: torch.device, **changes: float) -> Learner:
    model = preset(name)
    reseed(0, 0, device)
    learner = make_learner(model, model.params | changes, prepared, device)
    learner.optimiser.rate = float(model.params["learning_rate"])
    return learner


def disagreement(name: str, prepared: Prepared, device: torch.device) -> dict[str, float]:
    """Relative differences from the CPU after three steps in full precision."""
    gradients, scores = [], []
    for where in (CPU, device):
        learner = learner_of(name, prepared, where, input_dropout=0.0)
        with DrawsOnTheCpu(), tensor_cores(enabled=False):
            for number in range(3):
                learner.step(number, 0.0)
            scores.append(learner.validate())
        gradients.append(learner.optimiser.state()["mean"].cpu())
    return {
        "gradient_error": float((gradients[1] - gradients[0]).norm() / gradients[0].norm()),
        "objective_error": abs(scores[1] - scores[0]) / (abs(scores[0]) or 1),
    }


def waits_for_device(name: str, prepared: Prepared, device: torch.device) -> bool | None:
    """Whether a step synchronises with the host. Only CUDA can tell."""
    if device.type != "cuda":
        return None
    learner = learner_of(name, prepared, device)
    learner.step(0, 0.0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.step(1, 0.0)
    except RuntimeError as error:
        if "synchroniz" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def bars_per_second(name: str, device: torch.device, seconds: float, start: float = 0) -> float:
    """Train for `seconds`, beginning no sooner than `start` on the wall clock."""
    torch.set_num_threads(1)
    learner, steps = learner_of(name, market(), device), 0
    with tensor_cores():
        figures = learner.step(0, 0.0)
        float(figures["loss"])  # waits for the device
        time.sleep(max(start - time.time(), 0))
        began = time.monotonic()
        while time.monotonic() - began < seconds:
            steps += 1
            figures = learner.step(steps, 0.0)
        float(figures["loss"])
    return steps * learner.bars_per_step / (time.monotonic() - began)


def utilisation(device: torch.device) -> float | None:
    if device.type != "cuda" or not shutil.which("nvidia-smi"):
        return None
    card = f"--id=GPU-{torch.cuda.get_device_properties(device).uuid}"
    query = ["nvidia-smi", card, "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    answer = subprocess.run(query, capture_output=True, text=True).stdout.strip()
    return int(answer) / 100 if answer.isdigit() else None


def packed(name: str, device: torch.device, count: int, seconds: float) -> dict[str, float | None]:
    """The throughput of `count` trials side by side, and the card's utilisation meanwhile."""
    with ProcessPoolExecutor(count, get_context("spawn")) as pool:
        for warm_up in [pool.submit(bars_per_second, name, device, 1.0) for _ in range(count)]:
            warm_up.result()
        start, readings = time.time() + 2, []
        trials = [pool.submit(bars_per_second, name, device, seconds, start) for _ in range(count)]
        time.sleep(3)
        while time.time() < start + seconds and (reading := utilisation(device)) is not None:
            readings.append(reading)
            time.sleep(0.5)
        return {
            "packed_bars_per_s": round(sum(trial.result() for trial in trials)),
            "packed_utilisation": round(mean(readings), 2) if readings else None,
        }


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--packed", type=int, default=4, help="trials side by side")
    parser.add_argument("--seconds", type=float, default=10, help="for each measurement")
    parser.add_argument("--device", type=torch.device, help="cpu rehearses the check itself")
    options = parser.parse_args(arguments)
    device = options.device or best_device()
    if device.type == "cpu" and options.device is None:
        print("Torch finds no GPU on this machine, so nothing was checked or measured.")
        print(json.dumps({"gpu": None}))
        return 0
    gpu = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    print("These figures are the CPU's, not a GPU's." if device == CPU else f"On {gpu}:")
    prepared, results, failed = market(), {}, []
    for name in BUILT_IN:
        model = preset(name)
        figures = results[name] = disagreement(name, prepared, device) | {
            "waits_for_device": waits_for_device(name, prepared, device),
            "peak_mb": round(measure_peak(model, model.params, prepared, device) / 1e6, 1),
            "bars_per_s": round(bars_per_second(name, device, options.seconds)),
        }
        if options.packed > 1:
            figures |= packed(name, device, options.packed, options.seconds)
        if not figures["gradient_error"] <= TOLERANCE or figures["waits_for_device"]:
            failed.append(name)
        print(name, ", ".join(f"{key} {value}" for key, value in figures.items()), flush=True)
    print(json.dumps({"gpu": None if device == CPU else gpu, "failed": failed, **results}))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
