"""Promotes a model unless it is worse than the current one, and keeps the audit trail."""

import re
import time
from dataclasses import asdict
from typing import Literal

from runner.console.output import Output
from runner.console.results import show_contest
from runner.data.bars import Bars
from runner.errors import LedgerError, SpotswarmError
from runner.execution.model_ref import OpenedModel, bars_for, named_bundle, open_model
from runner.job import Job
from runner.judge.contest import against_flat, compare
from runner.judge.verdict import TOO_GOOD
from runner.ledger.records import Event
from runner.result import Scores
from runner.store.files import Store
from runner.store.promotions import Promotions
from runner.store.results import finished


def promote(job: Job, out: Output, bars: Bars | None = None) -> str | None:
    """Promote the model that the job names. Returns how it is worse, if it is refused for that."""
    challenger = open_model(job, named_bundle(job, by_name=False))
    promotions = Promotions(Store.at(job.store), job.name or _usual_name(challenger))
    name, over = promotions.name, promotions.current()
    contest = None
    if over:
        try:
            current = open_model(job, promotions.bundle(over))
            if current.files == challenger.files:
                promotions.publish()  # an earlier command may have been killed before that
                out.record({"name": name, "run_id": over.run_id, "promoted": False})
                out.show(f"{name} already is run {over.run_id}.")
                return None
            if bars is None or not {*current.predictor.own_features} <= {*bars.own_columns}:
                bars = bars_for(job, challenger, out, rival=current)
            contest = compare(challenger.predictor, current.predictor, bars)
            show_contest(contest, out)
        except SpotswarmError as error:
            if not job.force:
                raise
            out.warn(f"Promoting without a comparison. {error}")
    elif test := _test_of(challenger, promotions.store):
        contest = against_flat(test)
        show_contest(contest, out, "staying flat")
    details = {"contest": contest and asdict(contest), "forced": job.force}
    promoted = job.force or not (contest and contest.worse)
    place = f"{name} in {promotions.store.root}"
    if promoted:
        promotions.promote(over, challenger.files, challenger.run_id, details)
        forced = ", by force" * job.force
        audit("promotion", f"{place} is now run {challenger.run_id}{forced}.", out)
    out.record({"name": name, "run_id": challenger.run_id, "promoted": promoted} | details)
    if contest and not promoted:
        text = f"Run {challenger.run_id} is not promoted as {place}: {contest.worse}."
        audit("refusal", text, out)
        return contest.worse
    out.show(f"{name} is now run {challenger.run_id}. {_standing(challenger, promotions.store)}")
    return None


def audit(kind: Literal["promotion", "refusal", "rollback"], text: str, out: Output) -> None:
    """Add to the ledger's audit trail. If that fails, the store's history still has the change."""
    from runner.ledger.ledger import Ledger  # SQLAlchemy is slow to import

    try:
        Ledger().note(Event(time.time(), kind, text))
    except LedgerError as error:
        out.warn(f"This {kind} is missing from the audit trail. {error}")


def _usual_name(model: OpenedModel) -> str:
    instrument = model.facts["instrument"] or model.read("config.json")["dataset"]["name"]
    return re.sub(r"[^a-z0-9._-]", "_", f"{model.facts['model']}-{instrument}".lower())


def _test_of(model: OpenedModel, store: Store) -> Scores | None:
    """A refit has no test of its own, so that of the run which it came from stands in."""
    own: Scores | None = model.read("provenance.json")["test"]
    judged = None if own else finished(store / model.run_id)
    return judged["test"] if judged else own


def _standing(model: OpenedModel, store: Store) -> str:
    result, verdict = finished(store / model.run_id), model.predictor.verdict
    said = "It is a refit, and has not been judged." if verdict is None else f"Verdict: {verdict}."
    if result and result.get("too_good"):
        said += f" {TOO_GOOD}"
    return f"{said} Its bars were synthetic." if model.facts["synthetic"] else said
