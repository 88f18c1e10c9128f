"""What reading dropped, mended, assumed or noticed. Every step writes here; none prints."""

from dataclasses import dataclass, field
from typing import Literal

from runner.wording import counted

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
        if rows or finding not in self.entries:  # many files may give the same finding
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
