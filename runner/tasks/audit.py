"""task=audit: everything that was done with money or models, with who and when."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from runner.console.output import Output
from runner.errors import InputError
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.records import Entry


def execute(jobs: Sequence[Job], out: Output) -> None:
    ledger = Ledger()
    trail = ledger.trail()
    for run in dict.fromkeys(job.run for job in jobs):
        entries = trail if run is None else _about(run, trail, ledger)
        for entry in entries:
            at = datetime.fromtimestamp(entry.at, UTC)
            out.record(asdict(entry) | {"at": at.isoformat(timespec="seconds")})
            out.write(_as_line(entry, at))
        if not entries:
            out.note("The audit trail has nothing yet.")


def _about(run: str, trail: Sequence[Entry], ledger: Ledger) -> list[Entry]:
    """The entries of a run's launches, and those that name it, as a promotion does."""
    names = {launch.name for launch in (ledger.launch(run), *ledger.of_runs([run])) if launch}
    entries = [entry for entry in trail if entry.launch in names or run in _words(entry.text)]
    if not names and not entries:
        raise InputError(f"The ledger has no run or launch {run}. Leave run= out to see all.")
    return entries


def _words(text: str) -> list[str]:
    return [word.strip(".,:()") for word in text.split()]


def _as_line(entry: Entry, at: datetime) -> str:
    """An entry as one line for grep, even if a provider's message had several."""
    about = f"{entry.who}  {entry.kind:<10}  {entry.launch or '-':<14}"
    line = f"{at:%Y-%m-%dT%H:%M:%SZ}  {about}  {entry.text}"
    return "".join(letter if letter.isprintable() else " " for letter in line)
