"""Where this user's ledger lives. One place for every working directory, so one cap covers all."""

import os
import secrets
from pathlib import Path

from platformdirs import user_data_path

from runner.credentials import LEDGER_URL


def home() -> Path:
    """The folder of the ledger, the locks and the staged launches."""
    chosen = os.environ.get("SPOTSWARM_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_data_path("spotswarm")


def ledger_file() -> Path:
    return home() / "ledger.sqlite"


def ledger_url() -> str | None:
    return os.environ.get(LEDGER_URL, "").strip() or None


def has_ledger() -> bool:
    """Whether there is anything to open. It connects to nothing."""
    return bool(ledger_url()) or ledger_file().exists() or moved_marker(home()).exists()


def moved_marker(folder: Path) -> Path:
    """A file that names the server to which this home's ledger has moved."""
    return folder / "ledger.moved"


def identity(folder: Path) -> str:
    """What tells this home's launches from those of other computers on the same database."""
    from filelock import FileLock

    file = folder / "id"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "id.lock"):
            if not file.exists():
                draft = folder / "id.new"
                draft.write_text(secrets.token_hex(8))
                draft.replace(file)
    return file.read_text().strip()
