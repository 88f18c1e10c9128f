"""task=plan: rank the offers for a command, and rent nothing."""

from collections.abc import Sequence
from functools import cache

from runner.data.load import load_bars
from runner.job import Job
from runner.run import Run
from runner.study import Study, with_looks
from runner.tasks.estimate import efforts_of
from runner.tasks.output import Output
from runner.tasks.proposal import Proposal, terms_of


def execute(jobs: Sequence[Job], out: Output) -> None:
    bars_of = cache(load_bars)
    studies = with_looks([Study.of(job, bars_of(job.dataset)) for job in jobs])
    while studies:
        terms = terms_of(studies[0].job)
        _plan([study for study in studies if terms_of(study.job) == terms], out)
        studies = [study for study in studies if terms_of(study.job) != terms]


def _plan(studies: Sequence[Study], out: Output) -> None:
    """These jobs would share one machine."""
    job = studies[0].job
    runs: list[Run] = list({run.id: run for study in studies for run in study.runs}.values())
    efforts = dict(zip((run.id for run in runs), efforts_of(runs), strict=True))
    whole = Proposal.of(runs, list(efforts.values()), job.plan.prices)
    if out.json:
        totals = whole.fields()
        command = {k: totals[k] for k in ("hours", "expected_usd", "worst_case_usd", "fits_budget")}
        for study in studies:
            alone = Proposal.of(study.runs, [efforts[r.id] for r in study.runs], job.plan.prices)
            out.record({"run_id": study.runs[0].id, **alone.fields(), "command": command})

    shown = whole.plan.shown
    if shown is None:
        out.warn(f"No offer for gpu={job.gpu.name} matches in {whole.market.about}.")
        return
    synthetic = " (synthetic bars)" if any(run.bars.synthetic for run in runs) else ""
    out.show(f"{', '.join(study.label for study in studies)}{synthetic}\n")
    out.show(whole.view(shown))
    if not whole.plan.allows(shown):
        out.warn(whole.refusal(shown))
    if job.gpu.name == "local" or job.provider.name == "local":
        out.note("This config runs here, for free. To rent, name a card or use gpu=cheapest.")
