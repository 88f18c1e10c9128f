"""After a run's verdict: how the live model has done, the refit, and the promotion."""

import logging
from dataclasses import replace
from itertools import takewhile

from runner.errors import SpotswarmError
from runner.judge.live import live_record
from runner.result import FollowUp, Rivals
from runner.runs import Run
from runner.store.promotions import Promotions
from runner.store.refits import describe_refit
from runner.store.results import BUNDLE
from runner.workflow.going_live import candidate_of
from runner.workflow.model_bars import bars_with
from runner.workflow.promote import contest_of, promote_model
from runner.workflow.refit import refit_at_home
from runner.workflow.rules import same_market
from runner.workflow.stored import open_model

log = logging.getLogger(__name__)


def follow_up(run: Run, promotions: Promotions) -> tuple[FollowUp, SpotswarmError | None]:
    """Each step finds its own work if that is done, so a repeated command carries on."""
    job, name, history = run.job, promotions.name, promotions.history()
    bars = replace(run.bars, pool=())  # only the refit trains
    if "model.json" not in (run.folder / BUNDLE).list():  # a program's bundle of the first format
        return {}, None
    challenger = open_model(job, run.folder / BUNDLE)
    week: FollowUp = {"name": name}
    contest = failure = None
    try:
        if job.refit:
            bundle = refit_at_home(job, challenger, run.bars)
            challenger = open_model(job, bundle)
            week["refit"] = describe_refit(bundle, challenger.files)
        if job.promote:
            decision = promote_model(job, challenger, bars)
            week |= {"promoted": not decision.refusal, "promotion_text": decision.text}
            week["onnx"], contest = decision.onnx, decision.contest
    except SpotswarmError as error:
        failure = error
        if job.promote:
            week |= {"promoted": False, "promotion_text": f"Nothing is promoted. {error}"}
    # Once this run is promoted, the week's live model is still the one before it.
    if before := list(takewhile(lambda change: change.run_id != run.id, history)):
        try:
            live = open_model(job, promotions.bundle(before[-1]))
            new, old = (candidate_of(each.files, promotions.store) for each in (challenger, live))
            if not (same_market(new, old) and live.predictor.gives_positions):
                return week, failure
            bars = bars_with(job, live, bars)
            week["live"] = live_record(name, before, live.predictor, bars)
            if not challenger.predictor.gives_positions:
                return week, failure
            if not (contest and contest.showings) or before != history:
                contest = contest_of(job, challenger, live, bars)
            assert contest.showings is not None
            ours, theirs = contest.showings
            week["rivals"] = Rivals(
                name=name, by_parent=contest.by_parent, new=ours, promoted=theirs
            )
        except SpotswarmError as error:
            log.warning(f"The report lacks some figures of {name}. {error}")
    return week, failure
