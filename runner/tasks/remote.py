"""Sees a command's runs through on rented machines, taking up a launch that is under way."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from runner.cloud.sight import OutageError
from runner.cloud.supervisor import State
from runner.errors import BudgetError, SpotswarmError
from runner.ledger.errors import LedgerError
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch
from runner.run import Run
from runner.store.files import Store
from runner.tasks.follow import AT_REST, follow, settle
from runner.tasks.launch import agrees, open_launch
from runner.tasks.output import Output
from runner.tasks.placement import Placement


def run_remotely(runs: Sequence[Run], out: Output) -> Placement:
    """A failure is reported through `out`, so that what did finish is shown with its cost."""
    ledger, job = Ledger(), runs[0].job
    ids, store = [run.id for run in runs], Store.at(job.store).root
    until: tuple[State, ...] = (*AT_REST, "working") if job.detach else AT_REST
    todo = list(runs)
    try:
        while todo:
            earlier = next((e for e in ledger.of_runs(ids, store) if not e.outcome), None)
            if earlier is None:
                launch, state = follow(
                    ledger, open_launch(ledger, todo, out).name, "finish", out, until
                )
            elif earlier.keep_alive and earlier.leg and earlier.leg.ending:
                follow(ledger, earlier.name, "cancel", out)
                continue
            else:
                out.note(f"Attaching to {earlier.name}, which this run is already part of.")
                launch, state = follow(ledger, earlier.name, "finish", out, until)
            if state == "working":
                _leave(launch, todo, out)
                return Placement(detached=True)
            todo = [run for run in todo if not run.is_finished()]
            tell_what_remains(launch, state, out)
            # What an earlier command left undone gets a launch of its own, with today's limits.
            if todo and not (earlier and launch.outcome in ("done", "stopped", "interrupted")):
                if launch.outcome == "unavailable" and agrees(
                    "No cloud has a machine for this. Run it here instead?", out
                ):
                    return Placement(here=True)
                raise why_unfinished(launch, state)
    except SpotswarmError as error:
        out.fail(error)
    costs: dict[str, float | None] = dict.fromkeys(ids)
    with _doing_without_the_ledger(out):
        costs |= costs_of(ledger, ids, store)
    return Placement(cost_usd=costs)


def settle_runs(runs: Sequence[Run], out: Output) -> dict[str, float | None]:
    costs: dict[str, float | None] = dict.fromkeys(run.id for run in runs)
    with _doing_without_the_ledger(out):
        ledger = Ledger()
        for run in runs:
            store = Store.at(run.job.store).root
            for launch in ledger.of_runs([run.id], store):
                settle(ledger, launch.name, out)
            costs |= costs_of(ledger, [run.id], store)
    return costs


@contextmanager
def _doing_without_the_ledger(out: Output) -> Iterator[None]:
    """Results are delivered all the same, with their cost unknown."""
    try:
        yield
    except LedgerError as error:
        if not any(isinstance(earlier, LedgerError) for _, earlier in out.errors):
            out.warn(f"What this has cost is unknown. {error}")


def costs_of(ledger: Ledger, run_ids: Collection[str], store: str) -> dict[str, float]:
    """What each run has cost, over all its launches."""
    costs = dict.fromkeys(run_ids, 0.0)
    for launch in ledger.of_runs(run_ids, store):
        for share in launch.runs:
            if share.run_id in costs:
                costs[share.run_id] += share.part * launch.cost_usd
    return costs


def tell_what_remains(launch: Launch, state: State, out: Output) -> None:
    if state == "kept":
        name = launch.name_of(launch.legs[-1])
        out.note(
            f"The machine is kept, and ends after 10 idle minutes. To log in: sky status && ssh "
            f"{name}\nTo end it now: spotswarm task=cancel run={launch.name}"
        )
    elif state == "closed":
        out.note(f"{launch.name} cost about ${launch.cost_usd:.4f}, and nothing of it is left.")


def why_unfinished(launch: Launch, state: State) -> SpotswarmError:
    if state == "held":
        return OutageError(
            "Results are waiting on a network volume, and no machine could be had to read it. "
            f"Try later: spotswarm task=fetch run={launch.name}"
        )
    match launch.outcome:
        case "stopped":
            return BudgetError(
                f"The run stopped at its limit of ${launch.reserved_usd:.2f} or "
                f"{launch.hours:.2f} hours, and its checkpoints are kept. Raise budget.run_usd, "
                "budget.month_usd or budget.hours, and repeat the command to carry on."
            )
        case "unavailable":
            return OutageError(
                "No cloud has a machine for this within the budget. Try later or with "
                "gpu=cheapest, or add provider=local to carry on here."
            )
        case "cancelled" | "interrupted":
            return SpotswarmError(f"The run was {launch.outcome}. Repeat its command to carry on.")
    said = next((leg.error for leg in launch.legs if leg.ending == "failed" and leg.error), None)
    return SpotswarmError(
        "The job failed on the rented machine, and is not retried. "
        f"For its log: spotswarm task=logs run={launch.name}" + (f"\n{said}" if said else "")
    )


def _leave(launch: Launch, runs: Sequence[Run], out: Output) -> None:
    for run in runs:
        if any(share.run_id == run.id for share in launch.runs):
            out.record({"run_id": run.id, "launch": launch.name, "detached": True})
        else:
            out.warn(f"{run.label} is no part of {launch.name}. Repeat the command once that ends.")
    out.show(
        f"{launch.name} carries on without this command, for at most ${launch.reserved_usd:.2f}.\n"
        f"Repeat the command to attach, or use task=status, logs, fetch or cancel with "
        f"run={launch.name}."
    )
