"""How many steps a second a card takes as trials are added to it, by measurement."""

import threading
import time
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from runner.hardware import MOST_STREAMS
from runner.market.dataset import Dataset
from runner.train.loop import train
from runner.train.outcome import Outcome
from runner.train.spec import ModelSpec, TrainSpec
from runner.train.stepper import Stepper

_ENDLESS = 10**6  # epochs
_FEWEST_STEPS = 32  # of each trial: steps are counted as they are queued, a few at a time
_POLL_SECONDS = 0.02
_FIRST_EPOCH_SECONDS = 2.0  # after which a first epoch is so long that its end hardly counts
_WORTHWHILE_GAIN = 1.1


def throughputs(
    stepper: Stepper,
    model: ModelSpec,
    dataset: Dataset,
    spec: TrainSpec,
    counts: Iterable[int],
    seconds: float,
) -> Generator[tuple[int, float], None, None]:
    """For each rising count of trials with the default settings, their steps a second in all.

    Validations are included. It ends early if a trial does, as for lack of memory. The trials
    train until the generator is closed.
    """
    endless = replace(spec, epochs=_ENDLESS, patience=_ENDLESS)
    one = partial(train, model, model.params, dataset, endless, seed=0, device=stepper)
    steps: list[int] = []
    trials: list[Future[Outcome]] = []
    stop = threading.Event()
    warm: set[int] = set()  # the trials that are past their first epoch, which costs more

    def count_step(index: int) -> bool:
        steps[index] += 1
        return stop.is_set()

    def count_epoch(index: int, epochs: object) -> bool:
        warm.add(index)
        return True

    def await_first_epochs() -> None:
        latest = time.monotonic() + _FIRST_EPOCH_SECONDS
        while len(warm) < len(trials) and time.monotonic() < latest:
            time.sleep(_POLL_SECONDS)

    def measure(least_steps: int, least_seconds: float) -> float | None:
        began, before = time.monotonic(), list(steps)
        while not any(trial.done() for trial in trials):
            time.sleep(_POLL_SECONDS)
            taken = [now - then for now, then in zip(steps, before, strict=True)]
            elapsed = time.monotonic() - began
            if min(taken) >= least_steps and elapsed >= least_seconds:
                return sum(taken) / elapsed
        return None

    with ThreadPoolExecutor(MOST_STREAMS) as threads:
        try:
            for count in counts:
                for index in range(len(trials), count):
                    steps.append(0)
                    on_step, on_epoch = partial(count_step, index), partial(count_epoch, index)
                    trials.append(threads.submit(one, should_stop=on_step, on_epoch=on_epoch))
                if not measure(1, 0.0):
                    return
                await_first_epochs()
                if not (rate := measure(_FEWEST_STEPS, seconds)):
                    return
                yield count, rate
        finally:
            stop.set()


def saturation(throughputs: Iterable[tuple[int, float]]) -> int:
    """The number of trials beyond which adding more raises the throughput by under a tenth."""
    useful, best = 1, 0.0
    for count, throughput in throughputs:
        if throughput < _WORTHWHILE_GAIN * best:
            break
        useful, best = count, throughput
    return useful
