"""The role of each column of a file, and the sheet of cells that every reader returns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from runner.ingest.findings import Findings
from runner.ingest.read.columns import Places, Sample
from runner.ingest.read.headings import zone_of
from runner.ingest.read.limits import ReadBudget
from runner.ingest.read.price_columns import named_prices, unnamed_prices
from runner.ingest.read.time_columns import find_times, marks_close
from runner.ingest.symbols import parse_symbol
from runner.market.bars import PRICES, Floats
from runner.market.spec import DatasetSpec, zone_named
from runner.wording import quoted

OWN = "own:"  # the role of a user's own column is this prefix and its name
_CODES = {"rtype", "publisher_id"}  # Databento's columns that can have no role
_FEWEST_ROWS = 5
_DERIVED = {"ma", "sma", "ema", "avg", "average", "weighted", "delta", "change", "%", "cum"}
_DERIVED |= {"cumulative", "taker", "buy", "sell", "bid", "ask", "up", "down", "ratio", "implied"}
_HALVES = [("up", "down"), ("upvolume", "downvolume"), ("upvol", "downvol")]
_HALVES += [("bidvolume", "askvolume"), ("buyvolume", "sellvolume")]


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
    fixed_point: bool = False  # whole prices would be billionths, as Databento writes them
    last_role: str | None = None  # of the last column
    header: list[str] | None = None  # all names, if any file with them has this layout

    @property
    def row_role(self) -> str:
        """The role of the column that tells a row from a line of text."""
        return next(role for role in ("timestamp", "time", "open") if role in self.places)


@dataclass(frozen=True)
class Sheet:
    """The cells of one file that matter, before any is interpreted."""

    name: str
    format: str
    cells: pa.Table  # a column for each of the layout's roles, and in text each row's `line`
    layout: Layout
    interval_s: float | None = None  # where the format states it
    facts: dict[str, Any] = field(default_factory=dict)  # of a table that we saved ourselves
    # Text only.
    separator: str = ""
    torn: Sequence[int] = ()  # the lines of rows that have too few or too many cells
    skipped: Sequence[tuple[int, str]] = ()  # titles, footers and the like
    unfinished: int | None = None  # the last line, if it is a row and has no line end

    @property
    def is_clean(self) -> bool:
        """Whether we have read and cleaned these bars before. That must not change them twice."""
        return bool(self.facts.get("clean"))

    @property
    def rows(self) -> int:
        return len(self.cells) + len(self.torn)

    def has(self, role: str) -> bool:
        return role in self.cells.schema.names

    def with_value(self, role: str, value: str | None) -> "Sheet":
        """Give all rows a value that stands outside them, unless they have their own."""
        if not value or self.has(role):
            return self
        column = pa.repeat(value, len(self.cells))
        return replace(self, cells=self.cells.append_column(role, column))


@dataclass
class Batch:
    """What the readers of one dataset's files share."""

    spec: DatasetSpec
    findings: Findings
    budget: ReadBudget = field(default_factory=ReadBudget)
    sheets: list[Sheet] = field(default_factory=list)  # those read so far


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
    places = find_times(sample, places) | places
    own = _own_columns(sample, spec)
    if not complete:
        places = _symbols(sample, places | own, guessed) | places
        if "volume" not in places:
            places |= _choose_volume(sample, places, guessed, findings)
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
    places = own | places
    # Another file's values could give an unused column a role. Own columns stay text.
    others = {sample.names[n] for n in sample.free(places)} - _CODES
    return Layout(
        places,
        names,
        zone=zone if (zone := zone_of(" ".join(timed))) and zone_named(zone) else None,
        marks_close=any(map(marks_close, timed)),
        label=label,
        ignored=tuple(map(sample.title, sample.others(places))),
        fixed_point="ts_event" in sample.names,
        last_role={n: role for role, n in places.items()}.get(len(sample.names) - 1),
        header=sample.names if "timestamp" in places and not (guessed or own or others) else None,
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
            fault = f"lacks the column that dataset.columns gives for {role}"
            raise sample.error(fault, "Correct dataset.columns.")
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
            fault = f"has {count} named {quoted(name)}, which {key} asks for"
            raise sample.error(fault, "Correct the name, or export the bars with that column.")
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


def _choose_volume(sample: Sample, places: Places, guessed: bool, findings: Findings) -> Places:
    """Find `volume`, and `more_volume` if two columns add up to it.

    `guessed` says that no header named the prices. If the likeliest column is the turnover or the
    running total of another, that other one is taken.
    """
    found = _likeliest_volume(sample, places, guessed)
    if len(found) != 1:
        return found
    taken, close = sample.readings(found["volume"]), sample.numbers(places["close"])
    for n in (n for n in sample.others(places | found) if sample.names[n] not in _CODES):
        pairs = list(product(taken, sample.readings(n)))
        total = any(_is_total_of(*pair) for pair in pairs)
        if total or any(_is_turnover(*pair, close) for pair in pairs):
            findings.assumed(
                f"Took the volume from {quoted(sample.title(n))}, because "
                f"{quoted(sample.title(found['volume']))} is its "
                f"{'running total' if total else 'worth in money'}."
            )
            return {"volume": n}
    return found


def _likeliest_volume(sample: Sample, places: Places, guessed: bool) -> Places:
    own = sample.headings[places["close"]].rest

    def rank(n: int) -> tuple[bool, ...]:
        rest, name = sample.headings[n].rest, sample.names[n].lower()
        return (rest != own, "tick" in name, "quote" in rest, "total" in rest)

    named = [n for n in sample.named("volume") if n not in places.values()]
    named = [n for n in named if not _DERIVED & set(sample.headings[n].rest) - set(own)]
    named.sort(key=rank)
    if own and named and rank(named[0])[0] is False:
        return {"volume": named[0]}  # the others are another product's
    if len(named) > 1:
        named = [n for n in named if (sample.numbers(n) > 0).any()] or named
    for other in named[1:]:  # a few rows are enough where both names say volume
        worth = sample.numbers(other) * sample.numbers(places["close"])
        if np.isclose(sample.numbers(named[0]), worth, rtol=0.05, atol=0).mean() > 0.8:
            return {"volume": other}
    if named:
        return {"volume": named[0]}
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in sample.names]
    for up, down in _HALVES:
        if up in plain and down in plain:
            return {"volume": plain.index(up), "more_volume": plain.index(down)}
    return _volume_by_values(sample, places) if guessed else {}


def _volume_by_values(sample: Sample, places: Places) -> Places:
    """Take the first column after the prices that is no price, or else the one before them."""
    start, end = (pick(places[p] for p in PRICES) for pick in (min, max))
    close, free = sample.numbers(places["close"]), sample.free(places)
    for n in [n for n in free if n > end] + [n for n in free if n == start - 1]:
        column = sample.numbers(n)
        if not (known := np.isfinite(column) & (close > 0)).any():
            continue
        usual = np.median(ratio := column[known] / close[known])
        is_price = 0.5 < usual < 1.1 and np.ptp(np.quantile(ratio, [0.1, 0.9])) < 0.01 * usual
        is_counter = n < start and len(set(np.diff(column[:10]))) <= 1
        if not is_price and not is_counter:
            return {"volume": n}
    return {}


def _is_turnover(column: Floats, units: Floats, close: Floats) -> bool:
    """Whether a column is the turnover of `units`: their number times the price and a constant."""
    known = (column > 0) & (units > 0) & (close > 0)
    if known.sum() < _FEWEST_ROWS:
        return False
    each = np.log(column[known] / units[known])
    scatter = np.std(each - np.log(close[known]))
    return bool(scatter < 0.05 and scatter < each.std() / 2)


def _is_total_of(column: Floats, parts: Floats) -> bool:
    """Whether a column adds up `parts` row by row, with the oldest row first or last."""
    steps = np.diff(column)
    fits = (((steps == parts[1:]) & (steps > 0)), ((steps == -parts[:-1]) & (steps < 0)))
    moved = np.count_nonzero(steps)
    return bool(moved >= _FEWEST_ROWS) and any(fit.sum() > 0.7 * moved for fit in fits)
