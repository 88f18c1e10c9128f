"""Says what happens to rented machines. It imports fast, for commands such as task=status."""

from functools import partial

from runner.console.announce import announce_fallback
from runner.console.output import Output
from runner.console.stream import Stream
from runner.console.view import View
from runner.events import Caller, Detached, Event, LaunchSeen, MachineEvent, Relayed, Reserving
from runner.ledger.records import Launch


def launch_caller(out: Output, stream: Stream | None = None) -> Caller:
    stream = stream or out.stream or Stream(View(out).show)
    return Caller(partial(tell_of_launch, out, stream), out.confirm)


def still_held(launch: Launch) -> str:
    """The warning for a launch that is still open after its cancel."""
    return (
        f"Nothing runs any more, but {launch.kept_on} holds results and costs rent. Use task=fetch "
        f"run={launch.name} to get them, or cancel that launch with approve=true to drop them."
    )


def tell_of_launch(out: Output, stream: Stream, event: Event) -> None:
    match event:
        case MachineEvent(launch, entry, earlier):
            said = {"kind": entry.kind, "text": entry.text, "since": entry.at, "earlier": earlier}
            stream.emit("machine", launch=launch.name, **said)
            if not earlier:
                announce_fallback(launch, entry)
        case Reserving(launch):
            stream.emit("cost", usd=0.0, launch=launch.name, reserved_usd=launch.reserved_usd)
            stream.queue.drain()  # a cancel finds the job's launches in its record
        case LaunchSeen(launch):
            name, usd, reserved = launch.name, launch.cost_usd, launch.reserved_usd
            text = f"{name} may cost ${reserved:.2f} at most."
            stream.emit("machine", launch=name, kind="reserved", text=text)
            stream.emit("cost", usd=round(usd, 6), launch=name, reserved_usd=reserved)
            if outcome := launch.outcome:
                text = f"{name} cost about ${usd:.4f}, and nothing of it is left."
                stream.emit("machine", launch=name, kind="closed", text=text, outcome=outcome)
        case Relayed(launch, fields):
            stream.emit(fields["event"], **fields, launch=launch.name)
        case Detached(rented, run_ids):
            known_as = rented.name if rented else stream.job
            limit = f", for at most ${rented.reserved_usd:.2f}" if rented else ""
            text = (
                f"{known_as} carries on without this command{limit}.\nRepeat the command to "
                f"attach, or use task=status, logs{', fetch' * bool(rented)} or cancel with "
                f"run={known_as}."
            )
            names = {"launch": rented and rented.name, "job": stream.job, "detached": True}
            records = [{"run_id": run_id, **names} for run_id in run_ids]
            if out.ending.get("state") == "detached":  # the command's other runs are on a rental
                text, records = f"{out.ending['text']}\n{text}", out.ending["records"] + records
            out.ending |= {"state": "detached", "text": text, "records": records}
