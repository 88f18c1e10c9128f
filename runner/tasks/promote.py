"""task=promote: make a model the one that a name stands for, unless it is worse."""

import re
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Literal

from runner.data.bars import Bars
from runner.errors import SpotswarmError
from runner.job import Job
from runner.judge.contest import Contest, hold
from runner.judge.verdict import dollars
from runner.ledger.errors import LedgerError
from runner.ledger.records import Event
from runner.store.bundle import WEIGHTS
from runner.store.files import Store, sha256
from runner.store.promotions import Promotions
from runner.store.results import finished
from runner.tasks.chosen import Opened, bars_for, chosen_bundle, open_model
from runner.tasks.output import Output


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job, guard in out.each(jobs):
        with guard:
            if worse := promote(job, out):
                out.fail(SpotswarmError(f"Not promoted: {worse}. force=true promotes it anyway."))


def promote(job: Job, out: Output, bars: Bars | None = None) -> str | None:
    """In what way the model is worse, if it is not promoted for that."""
    challenger = open_model(job, chosen_bundle(job, by_name=False))
    promotions = Promotions(Store.at(job.store), job.name or _usual_name(challenger))
    name, over = promotions.name, promotions.current()
    contest = None
    if over:
        try:
            current = open_model(job, promotions.bundle(over))
            if current.files == challenger.files:
                out.record({"name": name, "run_id": over.run_id, "promoted": False})
                out.show(f"{name} already is run {over.run_id}.")
                return None
            bars = bars or bars_for(job, challenger, out)
            contest = hold(challenger.entrant, current.entrant, bars)
            _show(contest, out)
        except SpotswarmError as error:
            if not job.force:
                raise
            out.warn(f"Promoting without a comparison. {error}")
    details = {"contest": contest and asdict(contest), "forced": job.force}
    promoted = job.force or not (contest and contest.worse)
    place = f"{name} in {promotions.store.root}"
    if promoted:
        promotions.promote(over, challenger.files, challenger.run_id, details)
        forced = ", by force" * job.force
        audit("promotion", f"{place} is now run {challenger.run_id}{forced}.", out)
    out.record({"name": name, "run_id": challenger.run_id, "promoted": promoted} | details)
    if contest and not promoted:
        audit(
            "refusal", f"Run {challenger.run_id} is not promoted as {place}: {contest.worse}.", out
        )
        return contest.worse
    out.show(f"{name} is now run {challenger.run_id}. {_standing(challenger, promotions.store)}")
    return None


def audit(kind: Literal["promotion", "refusal", "rollback"], text: str, out: Output) -> None:
    """The store's own history has each change, whatever the ledger does."""
    from runner.ledger.ledger import Ledger  # SQLAlchemy is slow to import

    try:
        Ledger().note(Event(time.time(), kind, text))
    except LedgerError as error:
        out.warn(f"This {kind} is missing from the audit trail. {error}")


def _usual_name(model: Opened) -> str:
    instrument = model.facts["instrument"] or model.read("config.json")["dataset"]["name"]
    return re.sub(r"[^a-z0-9._-]", "_", f"{model.facts['model']}-{instrument}".lower())


def _standing(model: Opened, store: Store) -> str:
    result = finished(store / model.run_id)  # its verdict may have been revised since the bundle
    same = result and result["weights_sha256"] == sha256(model.files[WEIGHTS])
    verdict = (result if result and same else model.read("provenance.json"))["verdict"]
    said = "It is a refit, and has not been judged." if verdict is None else f"Verdict: {verdict}."
    return f"{said} Its bars were synthetic." if model.facts["synthetic"] else said


def _show(contest: Contest, out: Output) -> None:
    out.show(
        f"On {contest.bars:,} bars that neither saw, {contest.start[:10]} to {contest.end[:10]}:"
    )
    for who, showing in (("challenger", contest.challenger), ("current", contest.current)):
        loss = "" if showing.pinball is None else f", pinball loss {showing.pinball:.5g}"
        out.show(f"  {who:<11} {dollars(showing.net_pnl_usd)} after costs{loss}")
