"""What reading dropped, mended, assumed or noticed. Every step writes here; none prints."""

from dataclasses import dataclass, field
from typing import Literal

# "chosen" confirms what the user has set, and is no warning.
Kind = Literal["dropped", "mended", "assumed", "noticed", "chosen"]


@dataclass(frozen=True)
class Finding:
    kind: Kind
    text: str
    rows: int = 0  # the rows in the files, less those of all "dropped" findings, are the bars


@dataclass
class Findings:
    entries: list[Finding] = field(default_factory=list)

    def add(self, kind: Kind, text: str, rows: int = 0) -> None:
        finding = Finding(kind, text, rows)
        if rows or finding not in self.entries:  # a folder of like files says it once
            self.entries.append(finding)

    def dropped(self, rows: int, what: str) -> None:
        if rows:
            self.add("dropped", f"Dropped {counted(rows, 'row')} {what}.", int(rows))

    def mended(self, rows: int, what: str) -> None:
        if rows:
            self.add("mended", f"Mended {counted(rows, 'row')} {what}.", int(rows))

    def assumed(self, text: str) -> None:
        self.add("assumed", text)

    def noticed(self, text: str) -> None:
        self.add("noticed", text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str], most: int = 6) -> str:
    shown = [name[:40] for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def quoted(cell: object) -> str:
    """Text from a file, made short and safe to show on a terminal."""
    text = str(cell)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def duration(seconds: float) -> str:
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= size and (seconds % size == 0 or seconds >= 3 * size):
            return counted(round(seconds / size), unit)
    return f"{seconds:g} second{'' if seconds == 1 else 's'}"
