import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from runner.errors import BudgetError, InputError
from runner.ledger import tables
from runner.ledger.database import connect
from runner.ledger.ledger import AlreadyLaunchedError, Ledger, LedgerError
from runner.ledger.records import Event, Leg, Rental, Share, Volume
from runner.ledger.timeline import rentals_of
from tests.cloud.samples import a_launch

NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC).timestamp()


def spent(launch, usd, outcome="done"):
    launch.legs = [Leg(1, 0, 0.0, 100.0, ending="done", ended=90.0)]
    launch.rentals = [Rental("m", 1, 1.0, 80.0, False, 75.0, True, "done", usd)]
    launch.outcome = outcome
    return launch


def test_the_migrations_build_the_tables_that_the_code_uses(tmp_path):
    with connect(tmp_path / "ledger.sqlite").begin() as db:
        context = MigrationContext.configure(db)
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.REVISION


def test_a_launch_comes_back_as_it_was_saved_to_fractions_of_a_cent():
    ledger, launch = Ledger(), a_launch(store="/it's; DROP TABLE launches")
    ledger.reserve(launch, 50, 1)
    launch.volumes = [Volume("US-TX-3", 1, 0.0, 95.0, 0.00002)]
    ledger.save(spent(launch, 0.000431), [Event(1.0, "launch", "Renting.")])

    assert Ledger().launch(launch.name) == launch
    assert ledger.held_usd(0) == pytest.approx(0.000451)
    assert ledger.events(launch.name) == [Event(1.0, "launch", "Renting.")]


def test_a_reservation_is_cut_to_the_month_and_freed_at_the_end():
    ledger, first, second = Ledger(), a_launch("swarm-0000000a"), a_launch("swarm-0000000b")
    ledger.reserve(first, 14, 1)
    ledger.reserve(second, 14, 1)
    assert (first.reserved_usd, second.reserved_usd) == (10, 4)
    with pytest.raises(BudgetError, match=r"budget\.month_usd"):
        ledger.reserve(a_launch("swarm-0000000c"), 14, 0.5)

    ledger.save(spent(first, 2, outcome=None))
    assert ledger.held_usd(0) == 14
    ledger.save(spent(first, 2, outcome="failed"))
    assert ledger.held_usd(0) == 6


def test_twenty_racing_launches_never_pass_the_cap():
    def race(number):
        launch = a_launch(f"swarm-{number:08x}", reserved_usd=7.0)
        try:
            Ledger().reserve(launch, 50, 7)
        except BudgetError:
            return 0
        return launch.reserved_usd

    with ThreadPoolExecutor(20) as pool:
        assert sum(pool.map(race, range(20))) == 49 == Ledger().held_usd(0)


def test_a_run_is_never_launched_twice_at_once():
    ledger, first = Ledger(), a_launch()
    ledger.reserve(first, 50, 1)
    with pytest.raises(AlreadyLaunchedError):
        ledger.reserve(a_launch("swarm-0000000b", runs=first.runs), 50, 1)
    ledger.reserve(a_launch("swarm-0000000c", runs=first.runs, store="/another"), 50, 1)


def test_a_launch_counts_in_the_utc_month_of_its_reservation():
    ledger, launch = Ledger(), a_launch(created=NEW_YEAR - 1)
    ledger.reserve(launch, 50, 1)
    assert (ledger.held_usd(NEW_YEAR - 1), ledger.held_usd(NEW_YEAR)) == (10, 0)
    assert ledger.current(NEW_YEAR) == [launch]


def test_the_real_bill_replaces_the_estimate_and_outlasts_a_later_save():
    ledger, launch = Ledger(), a_launch()
    ledger.reserve(launch, 50, 1)
    with pytest.raises(InputError, match="has not ended"):
        ledger.correct(launch.name, 3)
    ledger.save(spent(launch, 2))
    ledger.correct(launch.name, 3.25)
    ledger.save(launch)

    assert ledger.held_usd(0) == 3.25
    assert [event.kind for event in ledger.events(launch.name)] == ["correction"]


def test_topping_up_stays_within_the_month():
    ledger, launch = Ledger(), a_launch(reserved_usd=1.0)
    ledger.reserve(launch, 50, 1)
    ledger.save(spent(launch, 1.0, outcome=None))
    with pytest.raises(BudgetError):
        ledger.top_up(launch, 0.5, month_usd=1.2)
    ledger.top_up(launch, 0.5, month_usd=2)
    assert ledger.held_usd(0) == 1.5


def test_a_damaged_or_newer_ledger_is_explained(tmp_path):
    (tmp_path / "damaged").write_bytes(b"not a database" * 100)
    with pytest.raises(LedgerError, match="Nothing new is rented"):
        Ledger(tmp_path / "damaged")
    with closing(sqlite3.connect(Ledger().file)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InputError, match="Upgrade"):
        Ledger()


def test_a_runs_timeline_has_its_part_of_each_machine():
    launch = a_launch(runs=(Share("ra", "tft", 1, 0.25), Share("rb", "dqn", 1, 0.75)))
    assert rentals_of("ra") == []
    Ledger().reserve(launch, 50, 1)
    spent(launch, 2.0).rentals.insert(0, Rental("lost", 1, 0.0, 0.5, False, None, True, None, 1.0))
    Ledger().save(launch)

    timeline = [(each["outcome"], each["usd"]) for each in rentals_of("ra")]
    assert timeline == [("interrupted", 0.25), ("done", 0.5)]
