"""Shows what happens to rented machines. It imports fast, for commands such as task=status."""

from functools import partial

from runner.console.announce import announce_fallback
from runner.console.output import Output
from runner.events import Caller, Detached, Event, MachineEvent, MachineLog


def launch_caller(out: Output) -> Caller:
    return Caller(partial(show_launch_event, out), out.confirm)


def show_launch_event(out: Output, event: Event) -> None:
    match event:
        case MachineEvent(launch, entry):
            out.note(entry.text)
            announce_fallback(launch, entry)
        case MachineLog(text):
            out.note(f"  | {text}", "dim")
        case Detached(launch, run_ids):
            for run_id in run_ids:
                out.record({"run_id": run_id, "launch": launch.name, "detached": True})
            out.show(
                f"{launch.name} carries on without this command, for at most "
                f"${launch.reserved_usd:.2f}.\nRepeat the command to attach, or use task=status, "
                f"logs, fetch or cancel with run={launch.name}."
            )
