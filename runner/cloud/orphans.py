"""Looks for machines that no launch accounts for. It skips SkyPilot if nothing can be new."""

import os
from pathlib import Path

from runner.cloud.providers import SKY_PROVIDERS
from runner.ledger.ledger import Ledger


def find_orphans(ledger: Ledger) -> list[str]:
    """Book what was launched by hand from our task files, and warn of each forgotten machine."""
    providers = [provider for provider in SKY_PROVIDERS.values() if not provider.lacks()]
    stamp = history_stamp()
    is_booked = not stamp or ledger.has_had(f"adopted {stamp}")
    if not providers or (is_booked and not any(p.api and p.api.machines() for p in providers)):
        return []
    from runner.cloud.backends.skypilot import orphans  # SkyPilot takes seconds to import

    orphans.adopt_all(ledger)
    warnings = orphans.forgotten(ledger, providers)
    if stamp and not warnings and not ledger.open_launches(everywhere=True):
        ledger.once(f"adopted {stamp}")
    return warnings


def history_stamp() -> str:
    """A text that changes whenever SkyPilot writes to its history. Empty if it has none."""
    folder = Path(os.environ.get("SKY_RUNTIME_DIR", "~"), ".sky").expanduser()
    files = (folder / name for name in ("state.db", "state.db-wal"))
    stats = (file.stat() for file in files if file.exists())
    return " ".join(f"{stat.st_mtime_ns}:{stat.st_size}" for stat in stats if stat.st_size)
