"""What only a server can do to the ledger. The contract of both databases is in tests/ledger."""

import socket
import time

import psycopg2
import pytest
from sqlalchemy import make_url

from runner.credentials import LEDGER_URL
from runner.errors import LedgerError
from runner.ledger import database
from runner.ledger.home import has_ledger, home, moved_marker
from runner.ledger.ledger import Ledger
from runner.ledger.lookup import rentals_of
from runner.ledger.records import Event
from tests.cloud.samples import a_launch
from tests.drive import spotswarm
from tests.ledger.samples import NEW_YEAR, book, varied_launches
from tests.services import postgres


def test_moving_from_sqlite_keeps_the_costs_the_open_launches_and_the_trail(
    postgres_url, monkeypatch
):
    running = a_launch(created=NEW_YEAR)
    before = book(*varied_launches(), running)
    before.note(Event(1.0, "promotion", "Promoted."))
    before.ask_to_cancel(running.name)
    before.once("notice")
    launches, trail = before.all_launches(), before.trail()

    monkeypatch.setenv(LEDGER_URL, postgres_url.replace("postgresql:", "postgres:"))
    for _ in range(2):  # the second time as after a kill, between the copy and the sign
        moved_marker(home()).unlink(missing_ok=True)
        after = Ledger()
        assert (after.all_launches(), after.trail()) == (launches, trail)
    assert after.held_usd(NEW_YEAR) == pytest.approx(16.55)
    assert after.open_launches() == [running] and after.is_cancelled(running.name)
    assert not after.once("notice")
    assert Ledger(postgres_url, home() / "another").open_launches() == []
    with pytest.raises(LedgerError, match="has moved"):
        before.save(running)  # a supervisor that was started before the move


def test_after_the_move_a_missing_or_another_url_is_refused(postgres_url, monkeypatch):
    monkeypatch.setenv(LEDGER_URL, postgres_url)
    where = book(a_launch()).where

    monkeypatch.setenv(LEDGER_URL, postgres.fresh_database(postgres_url))
    with pytest.raises(LedgerError, match="does not hold what this computer has recorded"):
        Ledger()
    monkeypatch.delenv(LEDGER_URL)
    assert has_ledger()
    with pytest.raises(LedgerError, match=f"moved to {where},"):
        Ledger()
    moved_marker(home()).unlink()
    assert Ledger().all_launches() == []


def test_an_outage_is_explained_and_the_ledger_carries_on_after_it(tmp_path, monkeypatch, caplog):
    launch = a_launch(created=time.time())
    with postgres.serve(tmp_path) as url:
        monkeypatch.setenv(LEDGER_URL, url)
        ledger = Ledger()
    with pytest.raises(LedgerError, match="Nothing new is rented"):
        ledger.reserve(launch, 50, 1)
    assert rentals_of("ra") == [] and "leaves out the run's rentals" in caplog.text
    answer = spotswarm("task=status")
    assert answer.code == 1 and "Check that its server is up" in answer.err

    with postgres.serve(tmp_path):
        ledger.reserve(launch, 50, 1)
        assert ledger.open_launches() == [launch]
        assert (
            make_url(url).password
            not in moved_marker(home()).read_text() + caplog.text + answer.err
        )


@pytest.mark.parametrize("form", ["postgresql://spotswarm:{}@{}", "postgres://{1}?password={0}"])
def test_a_wrong_password_is_not_shown(postgres_url, form):
    with pytest.raises(LedgerError, match="authentication failed") as raised:
        Ledger(form.format("marker-secret", postgres_url.partition("@")[2]))
    assert "marker" not in f"{raised.value} {raised.value.__cause__}"


def test_a_server_that_never_answers_is_an_error(monkeypatch):
    monkeypatch.setitem(database._LIBPQ, "connect_timeout", "2")
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        pytest.raises(LedgerError, match="timeout"),
    ):
        Ledger(f"postgresql://me@127.0.0.1:{mute.getsockname()[1]}/costs")


def test_a_server_that_hangs_in_a_transaction_is_an_error(postgres_url, monkeypatch):
    monkeypatch.setattr(database, "TRANSACTION_SECONDS", 2)
    with pytest.raises(LedgerError, match="cannot be used"):  # noqa: SIM117
        with database.Database(postgres_url).reading() as db:
            db.exec_driver_sql("SELECT pg_sleep(30)")


def test_a_writer_gives_up_on_a_lock_that_is_never_released(postgres_url, monkeypatch):
    ledger = Ledger(postgres_url)
    monkeypatch.setattr(database, "_PATIENCE_SECONDS", 2)
    stuck = psycopg2.connect(postgres_url)
    stuck.cursor().execute("UPDATE gate SET turn = 0")
    assert ledger.open_launches() == []  # readers do not wait
    with pytest.raises(LedgerError, match="lock timeout"):
        ledger.reserve(a_launch(), 50, 1)
    stuck.close()
