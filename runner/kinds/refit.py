"""A judged model's settings, trained again on all bars. No bar is left to judge the result on."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from torch import Tensor

from runner.errors import DamagedError, InputError, SpotswarmError, Stopped
from runner.job import Job
from runner.market.bars import Bars
from runner.market.dataset import Dataset
from runner.market.splits import Splits, split
from runner.predict.facts import inherit, refit_files
from runner.predict.native import NativePredictor
from runner.predict.sanity import check_refit
from runner.signals import stop_at_once
from runner.space import POOL_SHARE, Point
from runner.store.bundle import FORMAT, WEIGHTS, write_bundle
from runner.store.checkpoints import Checkpoints, pack, unpack
from runner.store.claim import claimed
from runner.store.files import Store, seal, unseal
from runner.store.results import BUNDLE
from runner.train.device import best_device
from runner.train.outcome import Outcome, warn_of_fallback
from runner.train.spec import MEMBER, MemoryTerm, ModelSpec, TrainSpec


class Trainer(Protocol):
    """A workload that can also keep its last epoch's weights, as in `train/loop.py`."""

    model: ModelSpec

    def train(self, params: Point, **options: Any) -> Outcome: ...


def refit(
    trainer: Callable[[Job, Dataset], Trainer],
    job: Job,
    parent: NativePredictor,
    judged: Mapping[str, bytes],
    bars: Bars,
    folder: Store,
    should_stop: Callable[[], bool],
) -> None:
    """Write the bundle into `folder`. `judged` are the files of the `parent`'s own."""
    config, provenance = (json.loads(judged[f"{name}.json"]) for name in ("config", "provenance"))
    memory = tuple(MemoryTerm(t["bytes"], tuple(t["per"])) for t in config["model"]["memory"])
    model = ModelSpec(parent.facts["model"], parent.settings, memory=memory)
    parts = split(len(bars), parent.facts["horizon"])
    # The last part is still scored after each epoch, but only to catch a divergence.
    everything = Splits(range(parts.train.start, parts.test.stop), parts.test, parts.test)
    dataset = parent.dataset_of(bars, everything)
    if model.params.get(POOL_SHARE) and not dataset.pool:
        raise InputError(f"Run {parent.run_id} learnt from a pool as well. Give dataset.pool.")
    unhurried = {"patience": config["train"]["epochs"], "engine": job.train.engine}
    train, search = TrainSpec(**config["train"] | unhurried), replace(job.search, points=())
    job = replace(job, model=model, train=train, search=search, seed=config["seed"])
    workload = trainer(job, dataset)
    with claimed(folder) as claim:
        members = [
            _train(workload, member, epochs, folder, claim.attempt, should_stop)
            for member, epochs in provenance.get("members", [(0, provenance["best_epoch"])])
        ]
        with stop_at_once(should_stop):
            predictor = parent.assemble(model, model.params, members, dataset)
            inherit(predictor.facts, parent.facts, bars)
            check = check_refit(predictor, parent, bars)
        write_bundle(folder / BUNDLE, predictor.to_files() | refit_files(judged, bars, check))
        for name in ("checkpoints", "trained", "members"):
            folder.delete(name)


def _train(
    workload: Trainer,
    member: int,
    epochs: int,
    folder: Store,
    attempt: int,
    should_stop: Callable[[], bool],
) -> dict[str, Tensor]:
    """The weights after as many epochs as were best for the judged model.

    Every bar is trained on, so none may choose the epoch.
    """
    folder = folder / f"members/{member}" if member else folder
    with suppress(DamagedError):
        if files := unseal(folder / "trained", FORMAT):
            return unpack(files[WEIGHTS])
    outcome = workload.train(
        workload.model.params | {MEMBER: member},
        device=best_device(),
        checkpoints=Checkpoints(folder / "checkpoints", attempt),
        on_epoch=lambda done: len(done) < epochs,
        on_fallback=partial(warn_of_fallback, workload.model.name),
        should_stop=should_stop,
        keep_last=True,
    )
    if outcome.status == "interrupted":
        raise Stopped
    if outcome.weights is None:
        raise SpotswarmError("The refit's loss turned NaN. Keep the judged model.")
    seal(folder / "trained", FORMAT, {WEIGHTS: pack(outcome.weights)})
    return outcome.weights
