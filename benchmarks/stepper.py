"""The CPU time that a trial takes from the stepper's thread, beside that of another checkout.

    ./just test-cuda --python -m benchmarks.stepper OTHER_CHECKOUT [ROUNDS]

It runs on the mock CUDA runtime, whose kernels take no time, so it measures our host code and
torch's, without a driver. Each checkout has a process of its own, and the two take turns to train
a whole trial with the default settings on 180,000 generated bars. Times are medians over the turns,
and each ratio is the median of this checkout's time divided by the other's.
"""

import json
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[1]
MODELS = ("mamba2", "tft", "dqn", "ppo", "gru", "lstm")
_EPOCHS = 21  # the first, which is timed apart, and then two whole cycles of checkpoints
_ROUNDS = 7


def serve() -> None:
    """Train each model that stdin names, with the checkout in the working folder."""
    from benchmarks.presets import preset
    from runner.market.dataset import make_dataset
    from runner.market.sample import generate_bars
    from runner.search.on_ray.card import CardWorker
    from runner.train.loop import train
    from runner.train.spec import TrainSpec

    dataset, stepper = make_dataset(generate_bars(180_000, edge=0.3), 5), CardWorker().stepper
    if stepper.device.type != "cuda":
        sys.exit("There is no CUDA device. Run this through ./just test-cuda --python.")
    gru = preset("gru", Path("examples/own-model/model"))
    own = {"gru": gru, "lstm": replace(gru, code=gru.code.replace("nn.GRU", "nn.LSTM"))}

    def measure(name: str) -> dict[str, object]:
        model, spec = own.get(name) or preset(name), TrainSpec(_EPOCHS, patience=_EPOCHS)
        stepper_clock = time.pthread_getcpuclockid(stepper.call(threading.get_ident))
        first_step, epoch_ends, fallbacks = [], [], []

        def clocks() -> tuple[float, float]:
            return time.clock_gettime(stepper_clock), time.process_time()

        def should_stop() -> bool:
            if not first_step:
                first_step.extend(clocks())
            return False

        def on_epoch(epochs: object) -> bool:
            epoch_ends.append(clocks())
            return True

        began = clocks()
        hooks = {"should_stop": should_stop, "on_epoch": on_epoch, "on_fallback": fallbacks.append}
        train(model, model.params, dataset, spec, seed=0, device=stepper, **hooks)
        first, last = epoch_ends[0], epoch_ends[-1]
        seconds = {
            "start": first_step[0] - began[0],
            "first_epoch": first[0] - first_step[0],
            "epoch": (last[0] - first[0]) / (_EPOCHS - 1),
            "epoch_all_threads": (last[1] - first[1]) / (_EPOCHS - 1),
            "trial": last[0] - began[0],
        }
        return {"seconds": seconds, "graphs": not fallbacks}

    for line in sys.stdin:
        print(json.dumps(measure(line.strip())), flush=True)


def start_server(checkout: Path) -> subprocess.Popen:
    path = os.pathsep.join([str(checkout), os.environ.get("PYTHONPATH", "")])
    return subprocess.Popen(
        [sys.executable, "-P", __file__, "--serve"],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def ask(server: subprocess.Popen, name: str) -> dict:
    print(name, file=server.stdin, flush=True)
    return json.loads(server.stdout.readline() or sys.exit("A checkout's process has failed."))


def compare(ours: subprocess.Popen, other: subprocess.Popen, name: str, rounds: int) -> dict:
    _, *pairs = [(ask(ours, name), ask(other, name)) for _ in range(1 + rounds)]  # one warms up
    result = {"graphs": [side["graphs"] for side in pairs[0]]}
    for key in pairs[0][0]["seconds"]:
        times = [(a["seconds"][key], b["seconds"][key]) for a, b in pairs]
        result[key] = {
            "ms": round(1000 * median(a for a, _ in times), 1),
            "other_ms": round(1000 * median(b for _, b in times), 1),
            "ratio": round(median(a / b for a, b in times), 2),
        }
    print(name, result, flush=True)
    return result


def main(arguments: list[str]) -> None:
    if arguments == ["--serve"]:
        return serve()
    if not arguments or not Path(arguments[0], "runner").is_dir():
        sys.exit(__doc__)
    rounds = int(arguments[1]) if arguments[1:] else _ROUNDS
    with start_server(ROOT) as ours, start_server(Path(arguments[0]).absolute()) as other:
        print(json.dumps({name: compare(ours, other, name, rounds) for name in MODELS}))


if __name__ == "__main__":
    main(sys.argv[1:])
