"""What a worker finds on its card before trials are packed onto it."""

from contextlib import closing, suppress
from dataclasses import dataclass, replace

import torch

from runner.data.market import Prepared
from runner.search.machine import cores
from runner.search.sizing import CUDA_CONTEXT_GB, GB, saturation, threads_for
from runner.search.throughput import throughputs
from runner.train.device import best_device, card_of, name_of
from runner.train.loop import train
from runner.train.memory import measure_peak
from runner.train.outcome import Card
from runner.train.spec import Engine, ModelSpec, TrainSpec
from runner.train.stepper import Stepper

_MEASURED_SECONDS = 0.5  # for each number of trials


@dataclass(frozen=True)
class Probe:
    device: str
    card: Card
    free_gb: float  # before the worker came
    trial_gb: float


def estimated_gb(model: ModelSpec, prepared: Prepared) -> float:
    return model.peak_bytes(model.largest_params(), len(prepared)) / GB


def use_threads(model: ModelSpec, prepared: Prepared, wanted: int | None) -> None:
    """Set torch's threads for work on a model that has this machine to itself."""
    torch.set_num_threads(wanted or threads_for(estimated_gb(model, prepared), cores()))


def probe(model: ModelSpec, prepared: Prepared, engine: Engine) -> Probe | None:
    """Measure the search's largest trial on this worker's card. None if it has no usable card."""
    device = best_device()
    if (card := card_of(device)) is None:
        return None
    torch.cuda.empty_cache()  # of an earlier search
    free, total = (size / GB for size in torch.cuda.mem_get_info(device))
    # If the largest corner does not fit or does not train, the trials themselves will say so.
    trial_gb = estimated_gb(model, prepared)
    for params in (model.largest_params(), model.params):
        with suppress(Exception):
            trial_gb = measure_peak(model, params, prepared, device, engine) / GB
            break
    free = min(total, free + CUDA_CONTEXT_GB)
    return Probe(name_of(device), card, free, trial_gb)


def capture_fault(stepper: Stepper, model: ModelSpec, prepared: Prepared) -> str | None:
    """Why the model, with its default settings, cannot train as a graph here."""
    reasons: list[str] = []
    spec = TrainSpec(engine="graphs")
    with suppress(Exception):  # the trials themselves will say what is wrong
        train(
            *(model, model.params, prepared, spec),
            seed=0,
            device=stepper,
            on_fallback=reasons.append,
            interrupted=lambda: True,
        )
    return next(iter(reasons), None)


def useful_trials(
    stepper: Stepper, model: ModelSpec, prepared: Prepared, spec: TrainSpec, most: int
) -> int:
    """How many trials, up to `most`, it takes until more add nothing to the card's throughput."""
    if most == 1:
        return 1
    counts = sorted({*(2**n for n in range(most.bit_length())), most})
    graphs = replace(spec, engine="graphs")
    with closing(throughputs(stepper, model, prepared, graphs, counts, _MEASURED_SECONDS)) as rates:
        return saturation(rates)
