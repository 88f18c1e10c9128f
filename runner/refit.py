"""A judged model's settings, trained again on all bars. No bar is left to judge the result on."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from runner.data.bars import Bars, iso
from runner.data.market import prepare
from runner.data.splits import Splits
from runner.errors import InputError, SpotswarmError, Stopped
from runner.job import Job
from runner.predictor import Predictor
from runner.search.monitor import warn_of_fallback
from runner.search.probe import use_threads
from runner.store.bundle import read_bundle, write_bundle
from runner.store.checkpoints import Checkpoints
from runner.store.claim import claimed
from runner.store.files import Store, to_json
from runner.store.results import BUNDLE
from runner.train.device import best_device
from runner.train.loop import train
from runner.train.spec import MemoryTerm, ModelSpec, TrainSpec


def refit(
    judged: Mapping[str, bytes], bars: Bars, job: Job, folder: Store, stopping: Callable[[], bool]
) -> None:
    """Train for as many epochs as the judged model had, unless `folder` has the bundle.

    `job` says only how to execute: with which engine, and on how many threads.
    """
    with suppress(InputError):
        read_bundle(folder / BUNDLE)
        return
    facts, config, provenance = (
        json.loads(judged[f"{name}.json"]) for name in ("model", "config", "provenance")
    )
    model = ModelSpec(facts["model"], facts["params"])
    prepared = prepare(bars, facts["horizon"])
    parts = prepared.splits
    # The last part is still scored after each epoch, to catch a divergence, but is trained on.
    everything = Splits(range(parts.train.start, parts.test.stop), parts.test, parts.test)
    prepared = replace(prepared, splits=everything)
    changes = {"patience": provenance["best_epoch"], "engine": job.train.engine}
    memory = tuple(MemoryTerm(t["bytes"], tuple(t["per"])) for t in config["model"]["memory"])
    use_threads(replace(model, memory=memory), prepared, job.search.threads)
    with claimed(folder) as claim:
        outcome = train(
            model,
            model.params,
            prepared,
            TrainSpec(**config["train"] | changes),
            seed=config["seed"],
            device=best_device(),
            checkpoints=Checkpoints(folder / "checkpoints", claim.attempt),
            on_epoch=lambda epochs: len(epochs) < provenance["best_epoch"],
            on_fallback=partial(warn_of_fallback, model.name),
            interrupted=stopping,
        )
        if outcome.status == "interrupted":
            raise Stopped
        if outcome.weights is None:
            raise SpotswarmError("The refit's loss turned NaN. Keep the judged model.")
        files = Predictor.fit(model, model.params, outcome.weights, prepared).to_files()
        last = iso(bars.stamps()[-1])
        # A rule chosen on bars that the model has learnt would trust it far too much.
        kept = {"rule": facts["rule"], "last_trained_bar": last, "last_tuned_bar": last}
        files["model.json"] = to_json(json.loads(files["model.json"]) | kept)
        files["config.json"] = judged["config.json"]
        unjudged = {"verdict": None, "test": None, "refit": True, "finished_at": time.time()}
        origin = {"bars_sha256": bars.digest(), "synthetic": bars.synthetic}
        files["provenance.json"] = to_json(provenance | unjudged | origin)
        write_bundle(folder / BUNDLE, files)
        folder.delete("checkpoints")
