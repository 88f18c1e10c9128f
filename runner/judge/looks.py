"""Which runs of a store have been judged, and on what period."""

from collections.abc import Iterable
from dataclasses import dataclass

from runner.errors import DamagedError
from runner.store.files import Store

_FOLDER = "judged"


@dataclass(frozen=True)
class Look:
    """One run judged on one test period. Each is one more chance to be lucky there."""

    run: str
    trials: int  # a search that is extended and judged again has had a second look
    start: str  # ISO 8601 in UTC, so that text order is time order
    end: str
    synthetic: bool

    @property
    def name(self) -> str:
        """A file name with all the fields, so that one listing reads every look, whole."""
        period = f"{self.start}_{self.end}".replace(":", ".")
        return f"{self.run}_{self.trials}_{period}_{'synthetic' if self.synthetic else 'real'}"


def note_look(store: Store, look: Look) -> None:
    if "/" in look.name:  # its fields come from a result, which a rented machine may have written
        raise DamagedError(f"The result of run {look.run} is damaged: it has no valid test period.")
    (store / _FOLDER).write(look.name, b"")


def read_looks(store: Store) -> set[Look]:
    names = (name.replace(".", ":").split("_") for name in (store / _FOLDER).list())
    ours = (parts for parts in names if len(parts) == 5 and parts[1].isdigit())
    return {Look(run, int(n), start, end, kind == "synthetic") for run, n, start, end, kind in ours}


def count_looks(look: Look, others: Iterable[Look]) -> int:
    """The looks, `look` included, whose periods overlap with it, on whichever instrument."""
    return sum(
        other.synthetic == look.synthetic and other.start <= look.end and look.start <= other.end
        for other in {look, *others}
    )
