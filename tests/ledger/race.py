"""Twenty processes, each a computer of its own, open a new ledger and reserve $7 of $50 at once.

It is a program because forking is quick, but is not safe in a test process that has run Ray.
"""

import json
import multiprocessing
import sys
from pathlib import Path

import alembic.runtime.environment  # noqa: F401  (once, rather than in each racer)

from runner.errors import BudgetError
from runner.ledger.home import home, ledger_file, ledger_url
from runner.ledger.ledger import Ledger
from tests.cloud.samples import a_launch

RACERS = 20
context = multiprocessing.get_context("fork")
together = context.Barrier(RACERS, timeout=120)


def race(number):
    launch = a_launch(f"swarm-{number:08x}", reserved_usd=7.0)
    together.wait()
    ledger = Ledger(ledger_url() or ledger_file(), Path(home(), str(number)))
    together.wait()
    try:
        ledger.reserve(launch, 50, 7)
    except BudgetError:
        launch.reserved_usd = 0
    together.wait()
    return launch.reserved_usd, ledger.once("notice")


if __name__ == "__main__":
    with context.Pool(RACERS) as pool:
        json.dump(pool.map(race, range(RACERS), chunksize=1), sys.stdout)
