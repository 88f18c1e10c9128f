"""The ledger: what each launch reserved, rented and cost, and what that leaves of the month."""

import getpass
import socket
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from sqlalchemy import Connection, select
from sqlalchemy.exc import SQLAlchemyError

from runner.errors import BudgetError, InputError, SpotswarmError
from runner.ledger import rows
from runner.ledger.database import connect
from runner.ledger.home import ledger_file
from runner.ledger.records import Event, Launch
from runner.ledger.tables import events, gate, launches, shares


class LedgerError(SpotswarmError):
    """The ledger could not be read or written."""


class AlreadyLaunchedError(SpotswarmError):
    """Another command has just launched one of the same runs."""


class Ledger:
    def __init__(self, file: Path | None = None) -> None:
        self.file = file or ledger_file()
        with self._explained():
            self._engine = connect(self.file)

    def reserve(self, launch: Launch, month_usd: float, needs_usd: float) -> None:
        """Record a launch, with its reservation cut to what is left of the month.

        Looking and writing are one transaction, so launches that race cannot pass the cap together.
        """
        with self._writing() as db:
            ids = [share.run_id for share in launch.runs]
            if any(not other.outcome for other in _of_runs(db, ids, launch.store)):
                raise AlreadyLaunchedError(
                    "Another command has just launched this run. Repeat yours to follow it."
                )
            left = month_usd - _held_usd(db, launch.created)
            if left >= needs_usd:
                launch.reserved_usd = min(launch.reserved_usd, left)
                rows.insert(db, launch)
                return
        raise BudgetError(
            f"This needs ${needs_usd:.2f}, and other launches have left ${max(left, 0):.2f} of "
            "the month. Wait for them to end, or raise budget.month_usd."
        )

    def top_up(self, launch: Launch, usd: float, month_usd: float) -> None:
        """Raise an open launch's reservation by `usd`, if its month allows that."""
        wanted = launch.reserved_usd + usd
        with self._writing() as db:
            (saved,) = rows.load(db, launches.c.name == launch.name)
            more = wanted - saved.held_usd
            if _held_usd(db, launch.created) + more > month_usd:
                raise BudgetError(
                    f"This needs ${usd:.2f}, which its month no longer has. Raise budget.month_usd."
                )
            ours = launches.c.name == launch.name
            db.execute(launches.update().where(ours).values(reserved_usd=wanted))
        launch.reserved_usd = wanted

    def adopt(self, launch: Launch) -> None:
        """Record, or bring up to date, a launch that was made without us."""
        with self._writing() as db:
            known = rows.load(db, launches.c.name == launch.name)
            (rows.update if known else rows.insert)(db, launch)

    def save(self, launch: Launch, happened: Sequence[Event] = ()) -> None:
        with self._writing() as db:
            rows.update(db, launch)
            for event in happened:
                _note(db, event, launch.name)

    def note(self, event: Event) -> None:
        with self._writing() as db:
            _note(db, event, None)

    def correct(self, name: str, billed_usd: float) -> None:
        """Put the real bill in place of our estimate."""
        with self._writing() as db:
            (launch,) = rows.load(db, launches.c.name == name)
            if not launch.outcome:
                raise InputError(f"{name} has not ended, so its bill can still grow. Try later.")
            ours = launches.c.name == name
            db.execute(launches.update().where(ours).values(billed_usd=billed_usd))
            text = f"Billed ${billed_usd:.4f}, in place of ${launch.cost_usd:.4f}."
            _note(db, Event(time.time(), "correction", text), name)

    def ask_to_cancel(self, name: str) -> None:
        """Whichever process supervises the launch then rents nothing more for it."""
        with self._writing() as db:
            db.execute(launches.update().where(launches.c.name == name).values(cancelled=True))

    def is_cancelled(self, name: str) -> bool:
        with self._reading() as db:
            return bool(db.scalar(select(launches.c.cancelled).where(launches.c.name == name)))

    def held_usd(self, moment: float) -> float:
        """Spent or reserved in the UTC month of `moment`."""
        with self._reading() as db:
            return _held_usd(db, moment)

    def launch(self, name: str) -> Launch | None:
        with self._reading() as db:
            return next(iter(rows.load(db, launches.c.name == name)), None)

    def open_launches(self) -> list[Launch]:
        with self._reading() as db:
            return rows.load(db, launches.c.outcome.is_(None))

    def current(self, moment: float) -> list[Launch]:
        """The launches of this month, and older ones that have not ended."""
        with self._reading() as db:
            this_month = launches.c.month == rows.month_of(moment)
            return rows.load(db, this_month | launches.c.outcome.is_(None))

    def of_runs(self, run_ids: Collection[str], store: str | None = None) -> list[Launch]:
        with self._reading() as db:
            return _of_runs(db, run_ids, store)

    def events(self, name: str) -> list[Event]:
        query = select(events.c.at, events.c.kind, events.c.text).order_by(events.c.id)
        with self._reading() as db:
            return [Event(*row) for row in db.execute(query.where(events.c.launch == name))]

    @contextmanager
    def _reading(self) -> Iterator[Connection]:
        with self._explained(), self._engine.begin() as db:
            yield db

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with self._reading() as db:
            db.execute(gate.update().values(turn=gate.c.turn + 1))
            yield db

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            raise LedgerError(
                f"The ledger {self.file} cannot be used: {getattr(error, 'orig', error)}\n"
                "Nothing new is rented without it. Check the disk, or restore the file."
            ) from error


def _held_usd(db: Connection, moment: float) -> float:
    return sum(each.held_usd for each in rows.load(db, launches.c.month == rows.month_of(moment)))


def _of_runs(db: Connection, run_ids: Collection[str], store: str | None) -> list[Launch]:
    sharing = launches.c.name.in_(select(shares.c.launch).where(shares.c.run_id.in_(run_ids)))
    return [launch for launch in rows.load(db, sharing) if store in (None, launch.store)]


def _note(db: Connection, event: Event, launch: str | None) -> None:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user need not have a name
        user = "unknown"
    who = f"{user}@{socket.gethostname()}"
    db.execute(events.insert(), asdict(event) | {"who": who, "launch": launch})
