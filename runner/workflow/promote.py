"""Promotes a model unless it is worse than the current one, and keeps the audit trail."""

import logging
import time
from dataclasses import dataclass
from typing import Literal

from runner.errors import InputError, LedgerError, SpotswarmError
from runner.job import Job
from runner.judge.contest import Contest, against_flat, can_compare, compare
from runner.judge.verdict import TOO_GOOD, dollars
from runner.ledger.records import Event
from runner.market.bars import Bars, iso
from runner.store.bundle import read_bundle
from runner.store.files import Store
from runner.store.promotions import Change, Promotions, names, title_of, usual_name
from runner.store.results import BUNDLE, finished
from runner.workflow.choose import named_bundle
from runner.workflow.model_bars import bars_for, bars_with, require_own_hours
from runner.workflow.stored import OpenedModel, open_model

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Decision:
    name: str
    run_id: str
    changed: bool
    text: str
    refusal: str | None = None  # the reason, as the end of a sentence
    contest: Contest | None = None


def promote(job: Job) -> Decision:
    """Promote the model that the job names, if it deserves that."""
    challenger = open_model(job, named_bundle(job, promoted=False, by_name=False))
    require_own_hours(job, challenger)
    return promote_model(job, challenger, None)


def roll_back(job: Job) -> tuple[str, Change]:
    """Return a name to its model before. Gives the name, and the change that was made."""
    store = Store.at(job.store)
    promotions = Promotions(store, job.name or _only_name(store))
    change = promotions.roll_back()
    title = title_of(change.run_id, change.is_refit)
    _audit("rollback", f"{promotions.name} in {store.root} is {title} again.")
    return promotions.name, change


def promote_model(job: Job, challenger: OpenedModel, bars: Bars | None) -> Decision:
    """Promote the challenger if it deserves that. Without `bars`, its own are read if needed."""
    promotions = Promotions(Store.at(job.store), job.name or _usual_name(challenger))
    name, over, contest = promotions.name, promotions.current(), None
    if over:
        try:
            current = open_model(job, promotions.bundle(over))
            if current.files == challenger.files:
                promotions.publish()  # an earlier command may have been killed before that
                return Decision(
                    name, challenger.run_id, False, f"{name} already is {challenger.title}."
                )
            bars = bars or bars_for(job, challenger, rival=current)
            contest = contest_of(job, challenger, current, bars)
        except SpotswarmError as error:
            if not job.force:
                raise
            log.warning(f"Promoting without a comparison. {error}")
    elif test := _judged(job, challenger).read("provenance.json")["test"]:
        contest = against_flat(test)
    fault = challenger.predictor.history.fault
    refusal = f"the refit fails its sanity check: {fault}" if fault else contest and contest.worse
    place = f"{name} in {promotions.store.root}"
    if refusal and not job.force:
        _audit("refusal", f"Run {challenger.run_id} is not promoted as {place}: {refusal}.")
        text = f"{challenger.title.capitalize()} is not promoted as {name}: {refusal}."
        return Decision(name, challenger.run_id, False, text, refusal, contest)
    last_bar = iso(bars.stamps()[-1]) if bars else challenger.last_known_bar
    details = {"contest": contest and contest.fields(), "forced": job.force}
    more = {"last_bar": last_bar, "refit": challenger.is_refit}
    promotions.promote(over, challenger.files, challenger.run_id, details | more)
    _audit("promotion", f"{place} is now {challenger.title}{', by force' * job.force}.")
    reason = ", by force" if job.force else _reason(contest)
    text = f"{name} is now {challenger.title}{reason}. {_standing(job, challenger)}"
    return Decision(name, challenger.run_id, True, text, None, contest)


def contest_of(job: Job, challenger: OpenedModel, current: OpenedModel, bars: Bars) -> Contest:
    """Like with like: the judged models on both sides, which have learnt equally little of late.

    A refit competes in person only once there are bars later than all that it has learnt.
    """
    ticks = {each.facts["terms"]["tick_size"] for each in (challenger, current)}
    if len(ticks) > 1 and not (challenger.facts["instrument"] and current.facts["instrument"]):
        raise InputError(
            f"Run {current.run_id} has another tick size, so it seems to trade another market. "
            "Give each market a name of its own, with name=."
        )
    bars, rivals = bars_with(job, current, bars), [challenger, current]
    in_person = challenger.is_refit and can_compare([each.predictor for each in rivals], bars)
    new, old = rivals if in_person else (_judged(job, each) for each in rivals)
    by_parent = new is not challenger or old is not current
    return compare(new.predictor, old.predictor, bars, by_parent)


def _audit(kind: Literal["promotion", "refusal", "rollback"], text: str) -> None:
    """Add to the ledger's audit trail. If that fails, the store's history still has the change."""
    from runner.ledger.ledger import Ledger  # SQLAlchemy is slow to import

    try:
        Ledger().note(Event(time.time(), kind, text))
    except LedgerError as error:
        log.warning(f"This {kind} is missing from the audit trail. {error}")


def _usual_name(model: OpenedModel) -> str:
    instrument = model.facts["instrument"] or model.read("config.json")["dataset"]["name"]
    return usual_name(model.facts["model"], instrument)


def _judged(job: Job, model: OpenedModel) -> OpenedModel:
    """A refit's parent. One of the first release has none inside, but the store may have it."""
    if not model.is_refit or model.parent:
        return model.parent or model
    bundle = Store.at(job.store) / model.run_id / BUNDLE
    try:
        read_bundle(bundle)
    except InputError:
        return model
    return open_model(job, bundle)


def _reason(contest: Contest | None) -> str:
    if contest is None:
        return ""
    new, old = (dollars(side.net_pnl_usd) for side in (contest.challenger, contest.current))
    if contest.showings is None:
        return f", its first model: the test made {new}"
    behind = contest.challenger.net_pnl_usd < contest.current.net_pnl_usd
    made = f"the new model made {new} and the old {old}{', a gap that luck explains' * behind}"
    return f": on bars that neither had learnt from, {made}"


def _standing(job: Job, model: OpenedModel) -> str:
    result = finished(Store.at(job.store) / model.run_id)
    verdict = (model.parent or model).predictor.verdict
    found = "evidence of an edge" if verdict == "edge" else "no evidence of an edge"
    said = f"The test{' of its parent' * model.is_refit} found {found}."
    if verdict is None:
        said = "It is a refit, and has not been judged."
    if result and result.get("too_good"):
        said += f" {TOO_GOOD}"
    if model.predictor.stays_flat:
        said += " It stays flat."
    return f"{said} Its bars were synthetic." if model.facts["synthetic"] else said


def _only_name(store: Store) -> str:
    known = names(store)
    if not known:
        raise InputError(f"Nothing is promoted in {store.root}, so there is nothing to roll back.")
    if len(known) > 1:
        raise InputError(
            f"Say which model to roll back, with name=. Choose from: {', '.join(known)}."
        )
    return known[0]
