"""A stored model, verified and loaded."""

import json
import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from runner.errors import InputError
from runner.job import Job
from runner.result import ModelFacts
from runner.runs import run_id
from runner.store.bundle import parent_files, read_bundle
from runner.store.files import Store
from runner.store.promotions import title_of

if TYPE_CHECKING:
    from runner.predict.predictor import Predictor

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OpenedModel:
    predictor: "Predictor"
    files: dict[str, bytes]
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

    @property
    def last_known_bar(self) -> str:
        """The last of the bars that it was trained, tuned or judged on."""
        test = self.read("provenance.json")["test"]
        return str(test["end"] if test else self.facts["last_tuned_bar"])

    def read(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.files[name]))


def open_model(job: Job, bundle: Store) -> OpenedModel:
    """Verify a bundle and load it."""
    files = read_bundle(bundle)  # first, so that a wrong path need not wait for torch
    from runner.predict.predictor import from_files
    from runner.train.registry import check_model

    if not job.model.command:
        check_model(job.model)  # a model of the user's own is known only through its config
    store, judged = Store.at(job.store), parent_files(files)
    parent = OpenedModel(from_files(judged, bundle, store), judged) if judged else None
    model = OpenedModel(from_files(files, bundle, store), files, parent)
    if model.predictor.history.fault and job.task.name in ("predict", "backtest", "export"):
        log.warning(model.predictor.verdict_text)
    if "answers" not in model.facts and not job.force:
        _require_same_code(job, model)
    return model


def _require_same_code(job: Job, model: OpenedModel) -> None:
    """A bundle of the first release keeps no answers, but its run's id depends on the code."""
    config, provenance = model.read("config.json"), model.read("provenance.json")
    if job.model.code is None or job.model.name != model.facts["model"] or model.is_refit:
        return
    del config["best_params"]
    config["model"]["code"] = job.model.code
    if run_id(Job.from_dict(config), provenance["bars_sha256"]) != model.run_id:
        raise InputError(
            f"{job.model.name}.py has changed since it trained run {model.run_id}.\nUse the "
            "version that trained it, or train again. If it computes the same, add force=true."
        )
