"""What our driver has rented for a launch. It runs in SkyPilot's server, so it writes a file."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from runner.ledger.home import home


@dataclass(frozen=True)
class Receipt:
    """One request to a provider. A later receipt for the same machine replaces the earlier one."""

    submission: int
    at: float
    machine: str | None = None  # the provider's id; None if it gave us none
    usd_per_hour: float | None = None
    host: str | None = None
    error: str | None = None
    rejected: bool = False  # the machine was worse than the offer
    no_credit: bool = False


def receipts_file(launch: str) -> Path:
    return home() / "receipts" / f"{launch}.jsonl"


def write_receipt(file: Path, receipt: Receipt) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as lines:
        lines.write(f"\n{json.dumps(asdict(receipt))}")


def read_receipts(file: Path) -> list[Receipt]:
    """Oldest first."""
    latest: dict[object, Receipt] = {}
    for line in file.read_text().splitlines() if file.exists() else ():
        with suppress(ValueError):  # an empty or a torn line
            receipt = Receipt(**json.loads(line))
            latest[receipt.machine or receipt.at] = receipt
    return list(latest.values())
