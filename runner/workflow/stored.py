"""A stored model, verified and loaded."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.job import Job
from runner.kinds import kind_in, kind_of
from runner.result import ModelFacts
from runner.store.bundle import PARENT, parent_files, read_bundle, without_export
from runner.store.files import Store, to_json
from runner.store.promotions import title_of
from runner.train.own_code import read_own_model
from runner.train.spec import ModelSpec

if TYPE_CHECKING:
    from runner.predict.predictor import Predictor


@dataclass(frozen=True)
class OpenedModel:
    predictor: "Predictor"
    files: dict[str, bytes]
    bundle: Store  # where they are
    parent: "OpenedModel | None" = None  # the judged model inside a refit's bundle

    @property
    def facts(self) -> ModelFacts:
        return self.predictor.facts

    @property
    def run_id(self) -> str:
        return str(self.read("provenance.json")["run_id"])

    @property
    def is_refit(self) -> bool:
        return "refit" in self.read("provenance.json")

    @property
    def title(self) -> str:
        return title_of(self.run_id, self.is_refit)

    def read(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.files[name]))


def settings_in(config: bytes | None) -> dict[str, Any]:
    """A bundle's `config.json`, if any. A key that came after it has the meaning of that time."""
    if config is None:
        return {}
    stored, usual = json.loads(config), json.loads(to_json(Job(ModelSpec("any")).to_dict()))
    usual["dataset"]["feature_set"], usual["trading"]["require_evidence"] = "basic", False
    groups = ("dataset", "search", "train", "trading")
    return {**stored, **{group: usual[group] | stored.get(group, {}) for group in groups}}


def open_model(job: Job, bundle: Store) -> OpenedModel:
    """Verify a bundle and load it."""
    files = without_export(read_bundle(bundle))  # first, so that a wrong path fails at once
    model = _with_code(job, facts := json.loads(files.get("model.json", "{}")))
    kind_of(model).register(replace(job, model=model), facts)
    kind, store, judged = kind_in(files), Store.at(job.store), parent_files(files)
    inner = bundle / PARENT
    parent = OpenedModel(kind.load(judged, inner, store), judged, inner) if judged else None
    return OpenedModel(kind.load(files, bundle, store), files, bundle, parent)


def _with_code(job: Job, facts: dict[str, Any]) -> ModelSpec:
    """The stored model with its code, if the job's config folder has that. Else the job's model."""
    if job.origin.config_dir and "params" in facts and facts["model"] != job.model.name:
        stored = ModelSpec(facts["model"], facts["params"])
        if own := read_own_model(Path(job.origin.config_dir), stored.name):
            return replace(stored, **own)
    return job.model
