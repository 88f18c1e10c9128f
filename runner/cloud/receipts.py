"""What our driver has rented for a launch. It runs in SkyPilot's server, so it writes a file."""

import json
import time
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
    rejected: bool = False  # the machine was worse than the offer, and was ended unused
    no_credit: bool = False  # or the account cannot rent for another reason
    bad_host: bool = False
    avoid_days: int = 0  # for which later launches avoid the host
    key_file: str | None = None  # the ssh key that has logged in to it


def receipts_folder() -> Path:
    return home() / "receipts"


def receipts_file(launch: str) -> Path:
    return receipts_folder() / f"{launch}.jsonl"


def bad_hosts(folder: Path) -> set[str]:
    """The hosts that have lately failed in any launch."""
    receipts = (receipt for file in folder.glob("*.jsonl") for receipt in read_receipts(file))
    now = time.time()
    lately = (each for each in receipts if now < each.at + each.avoid_days * 86400)
    return {each.host for each in lately if each.host and each.avoid_days}


def write_receipt(file: Path, receipt: Receipt) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as lines:
        lines.write(f"\n{json.dumps(asdict(receipt))}")


def read_receipts(file: Path) -> list[Receipt]:
    """The latest receipt of each request, oldest request first."""
    latest: dict[object, Receipt] = {}
    for line in file.read_text().splitlines() if file.exists() else ():
        with suppress(ValueError):  # an empty or a torn line
            receipt = Receipt(**json.loads(line))
            latest[receipt.machine or receipt.at] = receipt
    return list(latest.values())
