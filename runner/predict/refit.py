"""A judged model's settings, trained again on all bars. No bar is left to judge the result on."""

import json
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from runner.data.bars import Bars, iso
from runner.data.dataset import make_dataset
from runner.data.features import FeatureSet
from runner.data.splits import Splits
from runner.errors import InputError, SpotswarmError, Stopped
from runner.predict.predictor import Predictor
from runner.signals import stop_at_once
from runner.store.bundle import read_bundle, write_bundle
from runner.store.checkpoints import Checkpoints
from runner.store.claim import claimed
from runner.store.files import Store, to_json
from runner.store.results import BUNDLE
from runner.train.device import best_device
from runner.train.outcome import warn_of_fallback
from runner.train.spec import Engine, MemoryTerm, ModelSpec, TrainSpec
from runner.train.workload import NetworkWorkload


def refit(
    judged: Mapping[str, bytes],
    bars: Bars,
    engine: Engine,
    threads: int | None,
    folder: Store,
    should_stop: Callable[[], bool],
) -> None:
    """Train for as many epochs as the judged model had, unless `folder` has the bundle."""
    with suppress(InputError):
        read_bundle(folder / BUNDLE)
        return
    facts, config, provenance = (
        json.loads(judged[f"{name}.json"]) for name in ("model", "config", "provenance")
    )
    model = ModelSpec(facts["model"], facts["params"])
    features = FeatureSet(tuple(facts["features"].get("own", ())))
    dataset = make_dataset(bars, facts["horizon"], features, facts.get("target", {}).get("name"))
    parts = dataset.splits
    # The last part is still scored after each epoch, to catch a divergence, but is trained on.
    everything = Splits(range(parts.train.start, parts.test.stop), parts.test, parts.test)
    dataset = replace(dataset, splits=everything)
    changes = {"patience": provenance["best_epoch"], "engine": engine}
    memory = tuple(MemoryTerm(t["bytes"], tuple(t["per"])) for t in config["model"]["memory"])
    spec = TrainSpec(**config["train"] | changes)
    workload = NetworkWorkload(replace(model, memory=memory), dataset, spec, config["seed"])
    workload.use_threads(threads)
    with claimed(folder) as claim:
        outcome = workload.train(
            model.params,
            device=best_device(),
            checkpoints=Checkpoints(folder / "checkpoints", claim.attempt),
            on_epoch=lambda epochs: len(epochs) < provenance["best_epoch"],
            on_fallback=partial(warn_of_fallback, model.name),
            should_stop=should_stop,
        )
        if outcome.status == "interrupted":
            raise Stopped
        if outcome.weights is None:
            raise SpotswarmError("The refit's loss turned NaN. Keep the judged model.")
        with stop_at_once(should_stop):
            files = Predictor.fit(model, model.params, outcome.weights, dataset).to_files()
        last = iso(bars.stamps()[-1])
        # A rule chosen on bars that the model has learnt would trust it far too much.
        kept = {"rule": facts["rule"], "last_trained_bar": last, "last_tuned_bar": last}
        files["model.json"] = to_json(json.loads(files["model.json"]) | kept)
        files["config.json"] = judged["config.json"]
        unjudged = dict.fromkeys(("verdict", "verdict_text", "test"))
        unjudged |= {"refit": True, "finished_at": time.time()}
        origin = {"bars_sha256": bars.digest(), "synthetic": bars.synthetic}
        files["provenance.json"] = to_json(provenance | unjudged | origin)
        write_bundle(folder / BUNDLE, files)
        folder.delete("checkpoints")
