"""task=plan: rank the offers for a command, and rent nothing."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import yaml

from runner.cloud.backends.skypilot.task import MACHINE_STORE, own_task, plain_obstacle
from runner.cloud.keys import bucket_settings, require_key_set_aside
from runner.cloud.pricing.billing import allowed_seconds
from runner.cloud.pricing.cards import cards
from runner.cloud.pricing.plan import NOT_SET_UP, REFERENCE_PRICE, Plan, Quote
from runner.console.output import Output
from runner.console.plan import plan_event, plan_fields, plan_view
from runner.credentials import MACHINE_KEY
from runner.errors import BudgetError, InputError
from runner.ingest.pool import pool_lines, pool_use
from runner.job import Job
from runner.market.spec import DatasetSpec
from runner.renting.placement import rental_options, stays_on_cpu
from runner.renting.planning import estimate_work, market_of, propose
from runner.renting.staging import stage
from runner.result import Pooled
from runner.runs import Run
from runner.store import cipher
from runner.store.backends import is_bucket
from runner.study import Study, dataset_reader, with_looks

_TOTALS = ("hours", "local_hours", "sooner_here", "expected_usd", "worst_case_usd", "fits_budget")


def execute(jobs: Sequence[Job], out: Output) -> None:
    studies, pools, bars_of = [], {}, dataset_reader(jobs, quiet=True)
    for job, guard in out.each(jobs):
        with guard:
            studies.append(Study.of(job, bars_of(job.dataset)))
            if job.dataset.pool:
                pools[job.dataset] = pool_use(bars_of(job.dataset)(), job.dataset)
    studies = [] if out.exit_code else with_looks(studies)
    while studies:
        options = rental_options(studies[0].job)
        _plan([study for study in studies if rental_options(study.job) == options], pools, out)
        studies = [study for study in studies if rental_options(study.job) != options]


def _plan(studies: Sequence[Study], pools: dict[DatasetSpec, list[Pooled]], out: Output) -> None:
    """Show the plan for jobs that would share one machine."""
    job = studies[0].job
    runs: list[Run] = list({run.id: run for study in studies for run in study.runs}.values())
    estimates = dict(zip((run.id for run in runs), estimate_work(runs), strict=True))
    market = market_of(job, job.plan.prices)
    whole = propose(runs, list(estimates.values()), market)
    if out.json:
        totals = plan_fields(whole)
        command = {key: totals[key] for key in _TOTALS}
        for study in studies:
            alone = propose(study.runs, [estimates[r.id] for r in study.runs], market)
            fields = {"run_id": study.runs[0].id, **plan_fields(alone), "command": command}
            out.record(fields | {"pool": pools.get(study.job.dataset, [])}, study.job)

    shown = whole.plan.shown
    if shown is None:
        is_unknown = job.gpu.name not in (*cards(), "cheapest", "local") and not job.gpu.sold_as
        fix = " For a card of your own, set gpu.sold_as to SkyPilot's name for it." * is_unknown
        out.warn(f"No offer for gpu={job.gpu.name} matches in {whole.market.about}.{fix}")
        return
    synthetic = " (synthetic bars)" if any(run.bars.synthetic for run in runs) else ""
    out.show(f"{', '.join(study.job.label for study in studies)}{synthetic}\n")
    planned = plan_event(whole, shown)
    for dataset in dict.fromkeys(s.job.dataset for s in studies if s.job.dataset.pool):
        title = [f"Of {dataset.path or dataset.name}:"] * (len(studies) > 1)
        planned["facts"].add_row("Pool", "\n".join(title + pool_lines(pools[dataset])))
    if out.stream:
        out.stream.emit("planned", **planned)
    out.show(plan_view(planned))
    if shown.obstacle not in (None, NOT_SET_UP, REFERENCE_PRICE):
        out.warn(f"Nothing would be rented: {shown.obstacle}.")
    if not whole.plan.allows(shown):
        out.warn(whole.refusal())
    if job.plan.write is not None:
        _write(Path(job.plan.write).expanduser().absolute(), runs, whole.plan, shown, out)
    if note := stays_on_cpu(job):
        out.note(note)
    elif (job.gpu.name == "local" and not job.provider.host) or job.provider.name == "local":
        out.note("This config runs here, for free. To rent, name a card or use gpu=cheapest.")


def _write(folder: Path, runs: Sequence[Run], plan: Plan, quote: Quote, out: Output) -> None:
    """Write a task file for plain SkyPilot, and its working folder. Neither holds a secret."""
    if obstacle := plain_obstacle(quote.offer):
        possible = [
            each for each in plan.launchable or plan.quotes if not plain_obstacle(each.offer)
        ]
        if not possible:
            raise InputError(f"No task was written. {obstacle} Rent without task=plan.")
        quote = possible[0]
        out.note(f"{obstacle} So the task is for {quote.offer.label}.")
    if cipher.is_on():
        raise InputError(
            "No task was written, because encryption is on: plain SkyPilot would keep your master "
            "key, and give the machine none. Rent without task=plan, perhaps with detach=true."
        )
    if quote.offer.nodes > 1 and not plan.options.bucket:
        raise InputError("No task was written: gpu.nodes needs a bucket as the store.")
    if not plan.allows(quote):
        raise BudgetError("No task was written, because the budget does not allow it.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"plan.write={folder} exists already. Name a new or an empty folder.")
    job, file = runs[0].job, folder / "task.yaml"
    bucket = job.store if is_bucket(job.store) else None
    if bucket:  # a minted key could expire before the task is launched
        require_key_set_aside(bucket)
    hours = min(plan.limits.hours, allowed_seconds(quote.offer, plan.limits.usd) / 3600)
    stage(folder / "workdir", runs)
    task = own_task(quote.offer, bucket, folder / "workdir", job.image, hours)
    task["envs"] |= bucket_settings(job.store)
    task["secrets"] = {MACHINE_KEY: None} if bucket else {}
    file.write_text(yaml.safe_dump(task, sort_keys=False))

    path = shlex.quote(str(file))
    if bucket:
        out.note(f"To launch it: sky launch {path} --secret {MACHINE_KEY}")
    else:
        out.note(f"To launch it: sky launch -c train {path}")
        out.note(f"Within ten minutes of its end: rsync -a train:{MACHINE_STORE}/ runs/")
    out.note(
        "Unless SkyPilot's server has our plugin, it copies your clouds' keys to the machine. "
        "docs/renting.md says how to add the plugin."
    )
