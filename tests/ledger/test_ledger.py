import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy.exc import DBAPIError

from runner.credentials import KEYS, LEDGER_URL
from runner.errors import AlreadyLaunchedError, BudgetError, InputError, LedgerError
from runner.ledger import tables
from runner.ledger.database import upgrade
from runner.ledger.home import has_ledger, ledger_file
from runner.ledger.ledger import Ledger
from runner.ledger.lookup import rentals_of
from runner.ledger.records import Event, Rental, RunShare, Volume
from tests.cloud.samples import a_launch
from tests.drive import ROOT, spawned
from tests.ledger.samples import NEW_YEAR, spent


def test_the_migrations_build_the_tables_that_the_code_uses(engine):
    Ledger()
    with engine.begin() as db:
        context = MigrationContext.configure(db)
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.REVISION


def test_a_ledger_of_the_first_revision_is_upgraded_with_its_data(engine, sql):
    with engine.begin() as db:
        upgrade(db, "0001")
    offer = (
        '{"provider": "aws", "gpu": "t4", "accelerator": "T4", "count": 1, "spot": true, '
        '"usd_per_hour": 0.2, "billing_seconds": 60, "places": []}'
    )
    still_open = "false, null, null, null, false"
    for table, values in {
        "launches": f"'old', '1970-01', 0, '/s', '[{offer}]', 5, 2, 0, {still_open}",
        "shares": "'old', 'ra', 'tft', 1, 1",
        "legs": "'old', 1, 0, 0, 100, false, null, null, null, null",
        "rentals": "'old', 'm', 1, 0, 90, true, 90, true, null, 0.5, 'aws', 't4', true, 0.2",
        "events (at, who, launch, kind, text)": "1, 'me@here', 'old', 'launch', 'Renting.'",
    }.items():
        sql(f"INSERT INTO {table} VALUES ({values})")

    ledger = Ledger()
    (launch,) = ledger.open_launches()
    assert (launch.cost_usd, launch.offers[0].gpu, ledger.held_usd(0)) == (0.5, "t4", 5)
    assert ledger.is_ours("old") and ledger.events("old") == [Event(1.0, "launch", "Renting.")]
    assert sql("SELECT model_name, cost_usd FROM ml_training_costs") == [("tft", 0.5)]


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


def test_twenty_racing_processes_never_pass_the_cap():
    answer = spawned(command=(sys.executable, "-m", "tests.ledger.race"), cwd=ROOT)
    reserved, firsts = zip(*answer.record, strict=True)

    assert sum(reserved) == 49 == Ledger().held_usd(0)
    assert sum(firsts) == 1 and Ledger().once("another")


def test_commands_that_start_together_agree_on_their_home():
    def start(number):
        Ledger().reserve(a_launch(f"swarm-{number:08x}"), 100, 1)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(start, range(8)))
    assert len(Ledger().open_launches()) == 8


def test_another_computers_launch_counts_but_is_not_ours_to_settle(place, tmp_path):
    here, there, launch = Ledger(), Ledger(place, home=tmp_path), a_launch()
    there.reserve(launch, 50, 1)

    assert here.open_launches() == [] and not here.is_ours(launch.name)
    assert here.open_launches(everywhere=True) == there.open_launches() == [launch]
    assert there.is_ours(launch.name) and here.held_usd(0) == 10
    with pytest.raises(InputError, match="another computer"):
        here.save(replace(launch, outcome="interrupted"))
    with pytest.raises(InputError, match="approve=true"):
        here.correct(launch.name, 2)
    with pytest.raises(InputError, match="has not ended"):
        there.correct(launch.name, 2, abandoned=True)
    here.correct(launch.name, 2, abandoned=True)
    assert here.held_usd(0) == 2 and there.open_launches() == []


def test_the_database_itself_refuses_to_change_the_audit_trail(sql, engine):
    ledger = Ledger()
    ledger.note(Event(1.0, "promotion", "Promoted."))
    trail = ledger.trail()
    own_way = {
        "sqlite": "REPLACE INTO events SELECT id, at, who, launch, kind, '' FROM events",
        "postgresql": "TRUNCATE events",
    }
    for statement in ("UPDATE events SET who = ''", "DELETE FROM events", own_way[engine.name]):
        with pytest.raises(DBAPIError, match="append-only"):
            sql(statement)
    assert ledger.trail() == trail and len(trail) == 1


def test_no_secret_and_no_stray_byte_of_a_log_reaches_the_ledger(monkeypatch):
    monkeypatch.setenv(KEYS, "marker-secret")
    ledger, launch, said = Ledger(), a_launch(), "é marker-secret\0 x://me:word@host \udcff"
    ledger.reserve(launch, 50, 1)
    spent(launch, 1).submissions[0].error = said
    ledger.save(launch, [Event(1.0, "refusal", said)])

    kept = {ledger.launch(launch.name).submissions[0].error, ledger.trail()[0].text}
    assert kept == {"é *** x://me:***@host ?"}


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:marker@127.0.0.1/costs",
        "postgresql://me:a@marker@127.0.0.1/costs",
        "postgresql://127.0.0.1:1/costs?password=a@marker",
        "postgresql://me:marker",
        "host=127.0.0.1 password=marker",
    ],
)
def test_a_bad_url_is_explained_without_being_shown(url, monkeypatch):
    monkeypatch.setenv(LEDGER_URL, url)
    with pytest.raises(InputError, match="must look like postgresql://") as raised:
        Ledger()
    assert "marker" not in str(raised.value) and raised.value.__context__ is None


@pytest.mark.parametrize("table", ["ml_training_costs", "events", "alembic_version"])
def test_a_database_with_someone_elses_table_is_left_alone(table, sql):
    sql(f"CREATE TABLE {table} (id INTEGER)")
    with pytest.raises(InputError, match=f"table {table} that is not ours"):
        Ledger()


def test_whether_there_is_a_ledger_is_known_without_making_one(place):
    assert has_ledger() == (place != ledger_file()) and not ledger_file().exists()
    Ledger()
    assert has_ledger()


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
    assert [entry.kind for entry in ledger.trail()] == ["refusal"]


def test_a_damaged_or_newer_ledger_is_explained(tmp_path, sql):
    (tmp_path / "damaged").write_bytes(b"not a database" * 100)
    with pytest.raises(LedgerError, match="Nothing new is rented"):
        Ledger(tmp_path / "damaged")
    Ledger()
    sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InputError, match="Upgrade"):
        Ledger()


def test_a_runs_timeline_has_its_part_of_each_machine():
    launch = a_launch(runs=(RunShare("ra", "tft", 1, 0.25), RunShare("rb", "dqn", 1, 0.75)))
    assert rentals_of("ra") == []
    Ledger().reserve(launch, 50, 1)
    spent(launch, 2.0).rentals.insert(0, Rental("lost", 1, 0.0, 0.5, False, None, True, None, 1.0))
    Ledger().save(launch)

    timeline = [(each["outcome"], each["usd"]) for each in rentals_of("ra")]
    assert timeline == [("interrupted", 0.25), ("done", 0.5)]
