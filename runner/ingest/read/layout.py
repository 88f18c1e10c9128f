"""The role of each column of a file, and the sheet of cells that every reader returns."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.read.columns import Places, Sample
from runner.ingest.read.headings import zone_of
from runner.ingest.read.price_columns import named_prices, unnamed_prices
from runner.ingest.read.time_columns import find_times, marks_close
from runner.ingest.read.volume import choose_volume
from runner.ingest.symbols import parse_symbol
from runner.market.bars import PRICES
from runner.market.spec import DatasetSpec, zone_named
from runner.wording import quoted

OWN = "own:"  # the role of a user's own column is this prefix and its name


@dataclass(frozen=True)
class Layout:
    # timestamp, the four prices, and any of time (a clock to go with a date), volume,
    # more_volume (to add to it), symbol, id and the own columns. Where a folder gives the date,
    # there is no timestamp.
    places: Places
    names: dict[str, str]  # as the file calls them
    zone: str | None = None
    marks_close: bool = False
    label: str | None = None  # a symbol in the header
    ignored: tuple[str, ...] = ()  # the names of the other columns

    @property
    def row_role(self) -> str:
        """The role of the column that tells a row from a line of text."""
        return next(role for role in ("timestamp", "time", "open") if role in self.places)


@dataclass(frozen=True)
class Sheet:
    """The cells of one file that matter, before any is interpreted."""

    name: str
    format: str
    cells: pa.Table  # a column for each of the layout's roles
    layout: Layout
    label: str | None = None  # a symbol that the file gives outside its rows
    fixed_point: bool = False  # whole prices would be billionths, as Databento writes them
    interval_s: float | None = None  # where the format states it
    facts: dict[str, Any] = field(default_factory=dict)  # of a table that we saved ourselves
    # Text only.
    separator: str = ""
    lines: NDArray[np.int64] | None = None  # each row's line
    torn: tuple[int, ...] = ()  # the lines of rows that have too few or too many cells
    skipped: tuple[tuple[int, str], ...] = ()  # titles, footers and the like
    unfinished: bool = False  # the last row has no line end
    last_role: str | None = None  # of the last column

    @property
    def is_clean(self) -> bool:
        """Whether we have read and cleaned these bars before. That must not change them twice."""
        return bool(self.facts.get("clean"))


def find_layout(sample: Sample, spec: DatasetSpec, findings: Findings) -> Layout:
    """Tell which column is which: by dataset.columns, by their names, or by their values."""
    places = _chosen(sample, spec)
    complete = any(isinstance(place, int) for place in spec.column_choices().values())
    label, guessed = None, False
    if not all(price in places for price in PRICES):
        named, label = named_prices(sample, places, spec, findings)
        places = named | places
    if not all(price in places for price in PRICES):
        places, guessed = unnamed_prices(sample, places), True
    if "timestamp" not in places:
        places = find_times(sample, places) | places
    own = _own_columns(sample, spec)
    if not complete:
        places = _symbols(sample, places | own, guessed) | places
        if "volume" not in places:
            places |= choose_volume(sample, places, guessed, findings)
    names = {role: sample.title(n) for role, n in (places | own).items()}
    if guessed:
        roles = {n: role for role, n in places.items()}
        if {"timestamp", "time"} <= places.keys():
            roles[places["timestamp"]] = "date"
        order = ",".join(roles.get(n, "-") for n in range(max(roles) + 1))
        findings.assumed(
            f"No header names the prices, so the columns were told by their values as {order}. "
            f"dataset.columns overrides that.{sample.hint}"
        )
    timed = [sample.names[places[role]] for role in ("timestamp", "time") if role in places]
    zone = zone_of(" ".join(timed))
    closing = any(map(marks_close, timed))
    places = own | places
    ignored = tuple(map(sample.title, sample.others(places)))
    return Layout(
        places, names, zone if zone and zone_named(zone) else None, closing, label, ignored
    )


def _chosen(sample: Sample, spec: DatasetSpec) -> Places:
    folded = [name.casefold() for name in sample.names]
    places = {}
    for role, choice in spec.column_choices().items():
        if isinstance(choice, str) and choice.casefold() in folded:
            places[role] = folded.index(choice.casefold())
        elif isinstance(choice, int) and choice < len(folded):
            places[role] = choice
        else:
            raise InputError(
                f"{sample.file} lacks the column that dataset.columns gives for {role}.\n"
                f"{sample.described}"
            )
    if "date" in places:
        places["timestamp"] = places.pop("date")
    elif "time" in places and "timestamp" not in places and sample.shape(places["time"]) != "clock":
        places["timestamp"] = places.pop("time")
    return places


def _own_columns(sample: Sample, spec: DatasetSpec) -> Places:
    """Find the columns of dataset.features and dataset.target. Case counts only in a tie."""
    places = {}
    for name in spec.own_columns:
        folded = name.strip().casefold()
        alike = [n for n, each in enumerate(sample.names) if each.strip().casefold() == folded]
        found = [n for n in alike if sample.names[n] == name] or alike
        if len(found) != 1:
            key = "dataset.target" if name == spec.target else "dataset.features"
            count = f"{len(found)} columns" if found else "no column"
            raise InputError(
                f"{sample.file} has {count} named {quoted(name)}, which {key} asks for. "
                f"{sample.described}\nCorrect the name, or export the bars with that column."
            )
        places[OWN + name] = found[0]
    return places


def _symbols(sample: Sample, places: Places, guessed: bool) -> Places:
    free = sample.free(places)
    named = [n for n in sample.named("symbol") if n in free and sample.headings[n].is_plain]
    # A bare "T" or "Name" counts where its cells look like tickers.
    named += [
        n
        for n in free
        if (sample.names[n].lower() in ("t", "s", "name") or (guessed and not sample.names[n]))
        and re.fullmatch(r"[@/]?\d?[A-Z][A-Z0-9.=!#:/_ -]{1,20}", sample.columns[n][0])
    ]
    named = [n for n in named if sample.columns[n][0] or sample.filled(n)]
    found = dict(zip(["id"], (n for n in sample.named("id") if n in free), strict=False))
    if named:
        found["symbol"] = min(named, key=lambda n: not parse_symbol(sample.columns[n][0]).month)
    return found
