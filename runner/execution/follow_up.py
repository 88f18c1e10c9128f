"""After a run's verdict: how the live model has done, the refit, and the promotion."""

from collections.abc import Sequence
from itertools import takewhile

from runner.console.output import Output
from runner.errors import InputError, SpotswarmError
from runner.execution.model_bars import bars_with
from runner.execution.model_ref import OpenedModel, open_model
from runner.execution.promotion import Decision, contest_of, decide
from runner.execution.refitting import fetched_refit
from runner.job import Job
from runner.judge.contest import Contest
from runner.judge.live import live_record
from runner.market.bars import Bars
from runner.result import FollowUp
from runner.runs import Run
from runner.store.promotions import Change, Promotions, copy_name
from runner.store.refits import describe_refit
from runner.store.results import BUNDLE


def follow_up(run: Run, promotions: Promotions, out: Output) -> FollowUp:
    """Each step finds its own work if that is done, so a repeated command carries on."""
    job, bars, history = run.job, run.bars, promotions.history()
    challenger = open_model(job, run.folder / BUNDLE)
    week: FollowUp = {"name": promotions.name}
    contest = None
    try:
        if job.refit:
            bundle = fetched_refit(job, challenger, bars, out)
            challenger = open_model(job, bundle)
            week["refit"] = describe_refit(bundle, challenger.files)
        if job.promote:
            decision = _promote(job, challenger, promotions, history, bars, out)
            week |= {"promoted": not decision.refusal, "promotion_text": decision.text}
            contest = decision.contest
    except SpotswarmError as error:
        out.fail(error, job.label)
        if job.promote:
            week |= {"promoted": False, "promotion_text": f"Nothing is promoted. {error}"}
    # Once this run is promoted, the week's live model is still the one before it.
    if before := list(takewhile(lambda change: change.run_id != run.id, history)):
        try:
            live = open_model(job, promotions.bundle(before[-1]))
            bars = bars_with(job, live, bars, out)
            week["live"] = live_record(promotions.name, before, live.predictor, bars)
            if contest is None or before != history:
                contest = contest_of(job, challenger, live, bars, out)
            week |= _rivals(promotions.name, contest)
        except SpotswarmError as error:
            out.warn(f"The report lacks some figures of {promotions.name}. {error}")
    return week


def _promote(
    job: Job,
    challenger: OpenedModel,
    promotions: Promotions,
    history: Sequence[Change],
    bars: Bars,
    out: Output,
) -> Decision:
    def refused(reason: str) -> Decision:
        text = f"{challenger.title.capitalize()} is not promoted as {promotions.name}. {reason}"
        return Decision(promotions.name, False, text, reason)

    own, bundles = copy_name(challenger.files), [change.bundle for change in history]
    if own in bundles and own != bundles[-1] and not job.force:
        return refused("It has been promoted before, and was replaced or rolled back.")
    try:
        return decide(job, challenger, bars, out)
    except InputError as error:  # the two cannot be compared
        return refused(str(error))


def _rivals(name: str, contest: Contest) -> FollowUp:
    assert contest.showings is not None
    new, promoted = contest.showings
    return {
        "rivals": {"name": name, "by_parent": contest.by_parent, "new": new, "promoted": promoted}
    }
