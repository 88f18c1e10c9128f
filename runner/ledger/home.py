"""Where this user's ledger lives. One place for every working directory, so one cap covers all."""

import os
from pathlib import Path

from platformdirs import user_data_path


def home() -> Path:
    chosen = os.environ.get("SPOTSWARM_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_data_path("spotswarm")


def ledger_file() -> Path:
    return home() / "ledger.sqlite"
