"""task=cancel: end a launch now. Its checkpoints stay, and its command carries on from them."""

from collections.abc import Sequence

from runner.console.launches import launch_caller
from runner.console.output import Output
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.lookup import launch_named
from runner.renting.monitor import monitor
from runner.store.files import Store
from runner.workflow.pending import forget_launch


def execute(jobs: Sequence[Job], out: Output) -> None:
    jobs[0].require_only("run", "approve")
    ledger, caller = Ledger(), launch_caller(out)
    for job in jobs:
        store = Store.at(job.store).root if "store" in job.origin.typed else None
        running = [each for each in ledger.open_launches() if store in (None, each.store)]
        if job.run is None and not running:
            out.note(f"Nothing is running for {store}." if store else "Nothing is running.")
            continue
        name = launch_named(ledger, job.run, running).name
        ledger.ask_to_cancel(name)
        forget_launch(name)  # so that nothing of it is promoted later
        launch, state = monitor(ledger, name, "discard" if job.approve else "cancel", caller)
        state_now = launch.outcome or "unfetched"
        out.record({"launch": name, "state": state_now, "cost_usd": launch.cost_usd})
        if state == "held":
            out.warn(
                f"Nothing runs any more, but {launch.kept_on} holds results and costs rent. Use "
                f"task=fetch run={name} to get them, or repeat this with approve=true to drop them."
            )
        else:
            out.show(f"{name} is {state_now}. It cost about ${launch.cost_usd:.4f}.")
