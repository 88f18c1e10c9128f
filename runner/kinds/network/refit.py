"""A judged model's settings, trained again on all bars. No bar is left to judge the result on."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from torch import Tensor

from runner.errors import DamagedError, SpotswarmError, Stopped
from runner.kinds.network.predictor import NetworkPredictor
from runner.market.bars import Bars
from runner.market.dataset import make_dataset
from runner.market.splits import Splits
from runner.predict.facts import inherit, refit_files
from runner.predict.sanity import check_refit
from runner.signals import stop_at_once
from runner.store.bundle import FORMAT, WEIGHTS, write_bundle
from runner.store.checkpoints import Checkpoints, pack, unpack
from runner.store.claim import claimed
from runner.store.files import Store, seal, unseal
from runner.store.results import BUNDLE
from runner.train.device import best_device
from runner.train.outcome import warn_of_fallback
from runner.train.spec import MEMBER, Engine, MemoryTerm, ModelSpec, TrainSpec
from runner.train.workload import NetworkWorkload


def refit(
    parent: NetworkPredictor,
    judged: Mapping[str, bytes],
    bars: Bars,
    engine: Engine,
    threads: int | None,
    folder: Store,
    should_stop: Callable[[], bool],
) -> None:
    """Write the bundle into `folder`. `judged` are the files of the `parent`'s own."""
    facts, target = parent.facts, parent.target.name if parent.target else None
    config, provenance = (json.loads(judged[f"{name}.json"]) for name in ("config", "provenance"))
    dataset = make_dataset(bars, facts["horizon"], parent.feature_set, target)
    parts = dataset.splits
    # The last part is still scored after each epoch, but only to catch a divergence.
    everything = Splits(range(parts.train.start, parts.test.stop), parts.test, parts.test)
    dataset = replace(dataset.under(parent.hours), splits=everything)
    memory = tuple(MemoryTerm(t["bytes"], tuple(t["per"])) for t in config["model"]["memory"])
    model = ModelSpec(facts["model"], facts["params"], memory=memory)
    spec = TrainSpec(**config["train"] | {"patience": config["train"]["epochs"], "engine": engine})
    workload = NetworkWorkload(model, dataset, spec, config["seed"])
    workload.use_threads(threads)
    with claimed(folder) as claim:
        first, *others = (
            _train(workload, member, epochs, folder, claim.attempt, should_stop)
            for member, epochs in provenance.get("members", [(0, provenance["best_epoch"])])
        )
        with stop_at_once(should_stop):
            predictor = NetworkPredictor.fit(model, model.params, first, dataset, others)
            inherit(predictor.facts, parent.facts, bars)
            check = check_refit(predictor, parent, bars)
        write_bundle(folder / BUNDLE, predictor.to_files() | refit_files(judged, bars, check))
        for name in ("checkpoints", "trained", "members"):
            folder.delete(name)


def _train(
    workload: NetworkWorkload,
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
