"""The ledger: what each launch reserved, rented and cost, and what that leaves of the month."""

import time
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock
from sqlalchemy import ColumnElement, Connection, select

from runner.credentials import LEDGER_URL
from runner.errors import AlreadyLaunchedError, BudgetError, InputError, LedgerError
from runner.ledger import rows
from runner.ledger.database import Database
from runner.ledger.home import identity, ledger_file, ledger_url, moved_marker
from runner.ledger.records import CostRow, Entry, Event, Launch, Offer, month_of
from runner.ledger.tables import costs, events, launches, marks, metadata, shares

_IS_OPEN = launches.c.outcome.is_(None)


class Ledger:
    """Several computers can share one. The cap counts them all, but each supervises its own."""

    def __init__(self, place: Path | str | None = None, home: Path | None = None) -> None:
        """`place` is a SQLite file or a PostgreSQL URL; by default, this user's ledger."""
        self._db = Database(place or ledger_url() or ledger_file())
        self.where = self._db.where
        file = self._db.file or ledger_file()
        self._db.migrate()
        with self._db.explained():
            self._home = identity(home or file.parent)
            if place is None and not self._db.file:
                _move_in(self._db, file, self._home)
        self._ours = (launches.c.home == self._home) | launches.c.home.is_(None)

    def reserve(self, launch: Launch, month_usd: float, needs_usd: float) -> None:
        """Record a launch, with its reservation cut to what is left of the month.

        Looking and writing are one transaction, so launches that race cannot pass the cap together.
        """
        with self._db.writing() as db:
            ids = [share.run_id for share in launch.runs]
            if any(not other.outcome for other in _of_runs(db, ids, launch.store)):
                raise AlreadyLaunchedError(
                    "Another command has just launched this run. Repeat yours to follow it."
                )
            left = month_usd - _held_usd(db, launch.created)
            if left >= needs_usd:
                launch.reserved_usd = min(launch.reserved_usd, left)
                rows.insert(db, launch, self._home)
                return
        raise self.refusal(
            f"This needs ${needs_usd:.2f}, and other launches have left ${max(left, 0):.2f} of "
            "the month. Wait for them to end, or raise budget.month_usd."
        )

    def top_up(self, launch: Launch, usd: float, month_usd: float) -> None:
        """Raise an open launch's reservation by `usd`, if its month allows that."""
        wanted = launch.reserved_usd + usd
        with self._db.writing() as db:
            (saved,) = rows.load(db, launches.c.name == launch.name)
            more = wanted - saved.held_usd
            if _held_usd(db, launch.created) + more <= month_usd:
                rows.set_columns(db, launch.name, reserved_usd=wanted)
                launch.reserved_usd = wanted
                return
        raise self.refusal(
            f"This needs ${usd:.2f}, which its month no longer has. Raise budget.month_usd."
        )

    def add_offer(self, launch: Launch, offer: Offer) -> None:
        """Give an open launch one more offer to fall back on."""
        launch.offers += (offer,)
        with self._db.writing() as db:
            rows.set_columns(db, launch.name, offers=[asdict(each) for each in launch.offers])

    def refusal(self, text: str) -> BudgetError:
        """Note a refusal in the audit trail, and return the error to raise."""
        self.note(Event(time.time(), "refusal", text))
        return BudgetError(text)

    def adopt(self, launch: Launch) -> None:
        """Record, or bring up to date, a launch that was made without us."""
        with self._db.writing() as db:
            if rows.load(db, launches.c.name == launch.name):
                rows.update(db, launch)
            else:
                rows.insert(db, launch, self._home)

    def save(self, launch: Launch, happened: Sequence[Event] = ()) -> None:
        with self._db.writing() as db:
            if self._is_foreign(db, launch.name):
                raise InputError(
                    f"{launch.name} was launched from another computer, and only that one can see "
                    "its machines. Run this command there."
                )
            rows.update(db, launch)
            for event in happened:
                rows.note(db, event, launch.name)

    def note(self, event: Event) -> None:
        with self._db.writing() as db:
            rows.note(db, event, None)

    def once(self, key: str) -> bool:
        """True for the first caller with this key, on any computer, and never again."""
        with self._db.writing() as db:
            return rows.mark(db, key)

    def has_had(self, key: str) -> bool:
        """Whether `once` has been called with this key."""
        with self._db.reading() as db:
            return rows.is_marked(db, key)

    def correct(self, name: str, billed_usd: float, *, abandoned: bool = False) -> None:
        """Put the real bill in place of our estimate.

        `abandoned` also closes the launch of another computer that will never do so itself.
        """
        with self._db.writing() as db:
            (launch,) = rows.load(db, launches.c.name == name)
            text = f"Billed ${billed_usd:.4f}, in place of ${launch.cost_usd:.4f}."
            if not launch.outcome:
                if not self._is_foreign(db, name):
                    raise InputError(
                        f"{name} has not ended, so its bill can still grow. Try later."
                    )
                if not abandoned:
                    raise InputError(
                        f"{name} is open on another computer: run task=status there. If that "
                        "computer is lost, end its machines at the provider, and add approve=true."
                    )
                launch.outcome = "interrupted"
                for rental in launch.rentals:
                    rental.running = False
                rows.update(db, launch)
                text += " Closed without the computer that launched it."
            rows.set_columns(db, name, billed_usd=billed_usd)
            rows.note(db, Event(time.time(), "correction", text), name)

    def ask_to_cancel(self, name: str) -> None:
        """Tell whichever process supervises the launch to end it and rent nothing more."""
        with self._db.writing() as db:
            rows.set_columns(db, name, cancelled=True)

    def is_cancelled(self, name: str) -> bool:
        with self._db.reading() as db:
            return bool(db.scalar(select(launches.c.cancelled).where(launches.c.name == name)))

    def held_usd(self, moment: float) -> float:
        """Spent or reserved in the UTC month of `moment`."""
        with self._db.reading() as db:
            return _held_usd(db, moment)

    def launch(self, name: str) -> Launch | None:
        return next(iter(self._load(launches.c.name == name)), None)

    def is_ours(self, name: str) -> bool:
        """False if another computer launched it. Only that one's SkyPilot can see its machines."""
        with self._db.reading() as db:
            return not self._is_foreign(db, name)

    def open_launches(self, *, everywhere: bool = False) -> list[Launch]:
        """The launches that have not ended: this computer's, or with `everywhere` all of them."""
        whose = () if everywhere else (self._ours,)
        return self._load(_IS_OPEN, *whose)

    def all_launches(self, since: float = 0.0) -> list[Launch]:
        """The launches made `since` then, and older ones that have not ended."""
        return self._load((launches.c.created >= since) | _IS_OPEN)

    def lines(self) -> list[CostRow]:
        """The rows of the view of costs, oldest first."""
        with self._db.reading() as db:
            found = db.execute(select(costs).order_by("trained_at", "id")).all()
        return [
            CostRow(
                key.partition("/")[0], f"{at:%Y-%m}", model, gpu, cloud, float(secs), float(usd)
            )
            for key, model, gpu, cloud, secs, usd, at in found
        ]

    def current(self, moment: float) -> list[Launch]:
        """The launches of this month, and older ones that have not ended."""
        return self._load((launches.c.month == month_of(moment)) | _IS_OPEN)

    def of_runs(self, run_ids: Collection[str], store: str | None = None) -> list[Launch]:
        with self._db.reading() as db:
            return _of_runs(db, run_ids, store)

    def events(self, name: str) -> list[Event]:
        query = select(events.c.at, events.c.kind, events.c.text).order_by(events.c.id)
        with self._db.reading() as db:
            return [Event(*row) for row in db.execute(query.where(events.c.launch == name))]

    def trail(self) -> list[Entry]:
        """Every event, oldest first."""
        query = rows.ENTRIES.order_by("at", events.c.id)
        with self._db.reading() as db:
            return [Entry(*row) for row in db.execute(query)]

    def _load(self, *conditions: ColumnElement[bool]) -> list[Launch]:
        with self._db.reading() as db:
            return rows.load(db, *conditions)

    def _is_foreign(self, db: Connection, name: str) -> bool:
        query = select(launches.c.name).where(launches.c.name == name, ~self._ours)
        return db.scalar(query) is not None


def _held_usd(db: Connection, moment: float) -> float:
    return sum(each.held_usd for each in rows.load(db, launches.c.month == month_of(moment)))


def _of_runs(db: Connection, run_ids: Collection[str], store: str | None) -> list[Launch]:
    sharing = launches.c.name.in_(select(shares.c.launch).where(shares.c.run_id.in_(run_ids)))
    return [launch for launch in rows.load(db, sharing) if store in (None, launch.store)]


def _move_in(server: Database, file: Path, home: str) -> None:
    """Take a home's SQLite file to PostgreSQL, once. From then on it refuses any other ledger."""
    sign, key = moved_marker(file.parent), f"home {home}"
    with FileLock(sign.with_suffix(".lock")):
        if not sign.exists():
            old = Database(file)
            old.migrate()
            # The sign goes up while the file is locked, so that no later write can miss it.
            with old.writing() as source:
                with server.writing() as target:
                    _copy(source, target, home)
                    rows.mark(target, key)
                draft = sign.with_suffix(".new")
                draft.write_text(server.where)
                draft.replace(sign)
    with server.reading() as db:
        if not rows.is_marked(db, key):
            raise LedgerError(
                f"{server.where} does not hold what this computer has recorded at "
                f"{sign.read_text()}, so nothing new is rented. Restore it there with pg_dump, or "
                f"correct {LEDGER_URL}.\nTo carry on without those costs, delete {sign}."
            )


def _copy(source: Connection, target: Connection, home: str) -> None:
    """Copy the rows that the target lacks, so that an interrupted move can be repeated."""
    there = set(target.scalars(select(launches.c.name)))
    for row in rows.by_key(source, select(launches)):
        if row["name"] not in there:
            target.execute(launches.insert(), row | {"home": row["home"] or home})
    for part in (table for table in metadata.sorted_tables if table.foreign_keys):
        for row in rows.by_key(source, select(part)):
            if row["launch"] not in there:
                target.execute(part.insert(), row)
    for key in source.scalars(select(marks.c.key)):
        rows.mark(target, key)

    noted = set(map(tuple, target.execute(rows.ENTRIES)))
    for event in source.execute(rows.ENTRIES.order_by(events.c.id)):
        if tuple(event) not in noted:
            target.execute(events.insert(), event._asdict())
