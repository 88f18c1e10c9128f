"""Gathers the facts that `rules.py` decides a promotion by, and carries the decision out."""

import logging
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

from runner.errors import InputError, SpotswarmError, TrialError
from runner.job import Job
from runner.judge.contest import Contest, against_flat, can_compare, compare
from runner.judge.verdict import dollars
from runner.market.bars import Bars, iso
from runner.predict.sanity import check_refit
from runner.store.bundle import read_bundle, trees_in
from runner.store.files import Store
from runner.store.promotions import (
    Change,
    Promotions,
    copy_name,
    rolled_back,
    usual_name,
)
from runner.store.results import BUNDLE
from runner.workflow.choose import model_to_change
from runner.workflow.export import export_for_live
from runner.workflow.going_live import about_live, audit, candidate_of
from runner.workflow.model_bars import bars_for, bars_with, require_own_hours
from runner.workflow.rules import Facts, is_rival, refusal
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
    onnx: str | None = None  # the name's `current/model.onnx` afterwards, whichever model that is


def promote(job: Job) -> Decision:
    """Promote the model that the job names, if the rules allow that."""
    challenger = model_to_change(job, by_name=False)
    require_own_hours(job, challenger)
    return promote_model(job, challenger, None)


def promote_model(job: Job, model: OpenedModel, bars: Bars | None) -> Decision:
    """The one way to go live. Without `bars`, the model's own are read if they are needed."""
    market = model.facts["instrument"] or model.read("config.json")["dataset"]["name"]
    promotions = Promotions(
        Store.at(job.store), job.name or usual_name(model.facts["model"], market)
    )
    over, about_refit = promotions.current(), ""
    if over and promotions.holds(over, model.run_id, model.files):
        about_refit = about_live_refit(job, model, promotions.name, bars)
    elif fault := _refit_fault(job, model, bars):
        about_refit = f"The refit fails its sanity check: {fault}. "
        if job.promote or not job.force:  # only someone who has seen the fault can override it
            model = _judged(job, model)
            if model.is_refit:
                raise SpotswarmError(f"{about_refit}Its parent is gone, so train again.")
            about_refit += "Its parent is put forward instead. "
    if over and (live := _if_live(job, model, promotions, over)):
        model = live
        said = about_live(model.files.get, export_for_live(model, promotions, bars))
        promotions.show(over)  # it may lack its export
        text = f"{promotions.name} already is {model.title}. {said}"
        decision = Decision(promotions.name, model.run_id, False, text)
    else:
        decision = _challenge(job, model, promotions, over, bars)
    if cut_short := promotions.cut_short():
        what = "rollback" if cut_short.action == "rollback" else "promotion"
        log.warning(f"A {what} of {promotions.name} was killed before it took effect. Repeat it.")
    return replace(decision, text=about_refit + decision.text, onnx=promotions.onnx)


def _if_live(
    job: Job, model: OpenedModel, promotions: Promotions, over: Change
) -> OpenedModel | None:
    """The current model, if it is this one. Force brings in other settings for reading its bars."""
    if copy_name(model.files) == over.bundle:
        try:
            read_bundle(promotions.bundle(over))
        except InputError:
            promotions.keep(model.files, model.bundle)  # mends the damaged copy
        return model
    if not promotions.holds(over, model.run_id, model.files):
        return None
    live = open_model(job, promotions.bundle(over))
    return None if job.force and live.files["config.json"] != model.files["config.json"] else live


def _challenge(
    job: Job, model: OpenedModel, promotions: Promotions, over: Change | None, bars: Bars | None
) -> Decision:
    name, store = promotions.name, promotions.store
    new, old = candidate_of(model.files, store), None
    if over:
        with suppress(InputError) if job.force else nullcontext():  # to replace a damaged model
            old = candidate_of(read_bundle(promotions.bundle(over)), store)
    # A command with promote=true is repeated after each kill, and has promoted its model once.
    earlier = promotions.history() if job.promote else []
    held = [change for change in earlier if promotions.holds(change, model.run_id, model.files)]
    repeated = bool(held) and over not in held
    facts = Facts(new, old, rolled_back(store), repeated)
    contest = no_export = None
    # The contest and the export take seconds each, so they wait until all before them has passed.
    if job.force or not refusal(facts):
        rival = promotions.bundle(over) if over and old and is_rival(new, old) else None
        contest, lost = _compete(job, model, rival, bars)
        facts = replace(facts, lost_contest=lost)
    if job.force or not refusal(facts):
        no_export = export_for_live(model, promotions, bars)
        facts = replace(facts, loses_export=no_export is not None and bool(promotions.onnx))
    refused, place = refusal(facts), f"{name} in {store.root}"
    if refused and not job.force:
        audit("refusal", f"Run {model.run_id} is not promoted as {place}: {refused}.")
        text = f"{model.title.capitalize()} is not promoted as {name}: {refused}."
        return Decision(name, model.run_id, False, text, refused, contest)

    details: dict[str, Any] = {"contest": contest and contest.fields(), "forced": job.force}
    details["last_bar"] = iso(bars.stamps()[-1]) if bars else new.last_bar
    details["refit"] = model.is_refit
    promotions.promote(over, model.files, model.run_id, details, model.bundle)
    audit("promotion", f"{place} is now {model.title}{', by force' * job.force}.")
    although = f", although {refused}" if refused else ""
    reason = f", by force{although}" if job.force else _reason(contest, over is None)
    said = f"{_standing(model)} {about_live(model.files.get, no_export)}"
    text = f"{name} is now {model.title}{reason}. {said}"
    return Decision(name, model.run_id, True, text, None, contest)


def _refit_fault(job: Job, model: OpenedModel, bars: Bars | None) -> str | None:
    """A stored refit that has no record of its agreement is checked now."""
    fault, provenance = model.predictor.history.fault, model.read("provenance.json")
    if fault or not model.is_refit or "agreement" in provenance:
        return fault
    if (parent := _judged(job, model)) is model or (job.force and not job.promote):
        return None
    return check_refit(model.predictor, parent.predictor, bars or bars_for(job, model, "contest"))[
        "fault"
    ]


def about_live_refit(job: Job, model: OpenedModel, name: str, bars: Bars | None) -> str:
    """Sentences on a live refit that fails its check, as a forced or a stored one may."""
    try:
        fault = _refit_fault(job, model, bars)
    except InputError as error:
        log.warning(f"The refit's agreement with its parent is not checked. {error}")
        return ""
    way = f"`task=promote run={model.run_id} name={name} force=true` puts its parent in its place"
    return f"The refit fails its sanity check: {fault}. {way}. " if fault else ""


def _compete(
    job: Job, model: OpenedModel, rival: Store | None, bars: Bars | None
) -> tuple[Contest | None, str | None]:
    """The contest against the `rival` or else against staying flat, and why it is lost, if so."""
    if not model.predictor.gives_positions:
        is_empty = not any(tree.files for tree in trees_in(model.bundle, model.files).values())
        return None, "it has neither files nor positions" if is_empty else None
    try:
        if rival and (current := open_model(job, rival)).predictor.gives_positions:
            contest = contest_of(
                job, model, current, bars or bars_for(job, model, "contest", current)
            )
            return contest, contest.worse
    except (InputError, TrialError) as error:
        return None, f"it could not be compared with the current model. {error}".rstrip(".")
    test = _judged(job, model).read("provenance.json")["test"]
    flat = against_flat(test) if test else None
    return flat, flat.worse if flat else None


def contest_of(job: Job, challenger: OpenedModel, current: OpenedModel, bars: Bars) -> Contest:
    """Like with like: the judged models on both sides, which have learnt equally little of late.

    A refit competes in person only once there are bars later than all that it has learnt.
    """
    bars, rivals = bars_with(job, current, bars), [challenger, current]
    in_person = challenger.is_refit and can_compare([each.predictor for each in rivals], bars)
    new, old = rivals if in_person else (_judged(job, each) for each in rivals)
    by_parent = new is not challenger or old is not current
    return compare(new.predictor, old.predictor, bars, by_parent)


def _judged(job: Job, model: OpenedModel) -> OpenedModel:
    """A refit's parent. If the refit's bundle lacks it, the store may still have it."""
    if not model.is_refit or model.parent:
        return model.parent or model
    bundle = Store.at(job.store) / model.run_id / BUNDLE
    try:
        read_bundle(bundle)
    except InputError:
        return model
    return open_model(job, bundle)


def _reason(contest: Contest | None, is_first: bool) -> str:
    if contest is None:
        return ""
    new, old = (dollars(side.net_pnl_usd) for side in (contest.challenger, contest.current))
    if contest.showings is None:
        return f"{', its first model' * is_first}: the test made {new}"
    behind = contest.challenger.net_pnl_usd < contest.current.net_pnl_usd
    made = f"the new model made {new} and the old {old}{', a gap that luck explains' * behind}"
    return f": on bars that neither had learnt from, {made}"


def _standing(model: OpenedModel) -> str:
    verdict = (model.parent or model).predictor.verdict
    found = "evidence of an edge" if verdict == "edge" else "no evidence of an edge"
    said = f"The test{' of its parent' * model.is_refit} found {found}."
    if verdict is None:
        said = "It is a refit, and has not been judged."
    if not model.predictor.gives_positions:
        said = "It finished with its outputs. It has no predict command, so nothing was compared."
    if model.predictor.stays_flat:
        said += " It stays flat."
    return f"{said} Its bars were synthetic." if model.facts["synthetic"] else said
