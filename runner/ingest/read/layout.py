"""Which column holds what: by the user's word, else by its name, else by its values."""

import re
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runner.errors import InputError
from runner.ingest.agreement import are_prices
from runner.ingest.checks import EXPORT_BARS, TICKS
from runner.ingest.findings import Findings
from runner.ingest.read.columns import PLACE_THEM, Sample
from runner.ingest.read.headings import zone_of
from runner.ingest.read.own_columns import place_own_columns
from runner.ingest.read.time_columns import find_times, is_clock, marks_close
from runner.ingest.read.unnamed import find_prices, is_newest_first
from runner.ingest.read.volume import choose_volume
from runner.ingest.symbols import parse_symbol, wanted_root
from runner.market.bars import PRICES
from runner.market.spec import DatasetSpec, zone_named
from runner.wording import listed

_SIDES = ("", "trade", "last", "raw", "mid", "bid", "b", "ask", "a", "adj", "adjusted")
_MOST_CANDIDATES = 4  # for one price


@dataclass(frozen=True)
class Layout:
    # timestamp, the four prices, and any of time (a clock to go with a date), volume,
    # more_volume (to add to it), symbol, id and the own columns
    places: dict[str, int]
    names: dict[str, str]  # as the file calls them
    zone: str | None = None
    marks_close: bool = False
    label: str | None = None  # a symbol in the header
    ignored: tuple[str, ...] = ()  # the names of the other columns


def find_layout(sample: Sample, spec: DatasetSpec, findings: Findings) -> Layout:
    """Tell which column is which: by dataset.columns, by their names, or by their values."""
    places = _chosen(sample, spec)
    complete = any(isinstance(place, int) for place in spec.column_choices().values())
    label, guessed = None, False
    if not all(price in places for price in PRICES):
        named, label = _named_prices(sample, places, spec, findings)
        places = named | places
    if not all(price in places for price in PRICES):
        places, guessed = _unnamed_prices(sample, places), True
    if "timestamp" not in places:
        places = find_times(sample, places) | places
    if not complete:
        places = _symbols(sample, places, guessed) | places
        if "volume" not in places:
            places |= choose_volume(sample, places, guessed, findings)
    own = place_own_columns(sample, spec)
    names = {role: sample.title(n) for role, n in (places | own).items()}
    if guessed:
        roles = {n: role for role, n in places.items()}
        if "time" in places:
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


def _chosen(sample: Sample, spec: DatasetSpec) -> dict[str, int]:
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


def _named_prices(
    sample: Sample, chosen: dict[str, int], spec: DatasetSpec, findings: Findings
) -> tuple[dict[str, int], str | None]:
    """Prices come in sets whose names share the rest of their words: plain, bid, ES=F."""
    candidates: dict[str, dict[str, list[int]]] = {}
    for role in PRICES:
        for n in sample.named(role):
            if n == 0 and sample.shape(n) and np.isnan(sample.numbers(n)).all():
                continue  # a table with two header rows can have "Price" above its dates
            words = " ".join(sample.headings[n].rest)
            candidates.setdefault(words, {}).setdefault(role, []).append(n)
    sets = {words: _agreeing(sample, columns) for words, columns in candidates.items()}
    whole = {key: s for key, s in sets.items() if all(p in s or p in chosen for p in PRICES)}
    if not whole:
        return sets.get("", {}), None
    if not chosen and len({sample.names[n] for n in whole.get("", {}).values()}) == 4:
        twins = [
            next((m for m in sample.others(whole[""]) if sample.names[m] == sample.names[n]), None)
            for n in whole[""].values()
        ]
        if None not in twins and are_prices(*(sample.numbers(n or 0) for n in twins)):
            raise InputError(f"{sample.file} has two sets of prices of one name.\n{PLACE_THEM}")
    if side := next((key for key in _SIDES[1:] if key in whole and "" not in whole), None):
        if len(whole) > 1:
            findings.assumed(f"Took the {side} prices. dataset.columns chooses others.")
        return whole[side], None
    if "" in whole:
        return whole[""], None
    labels = {key: _label(sample.names[next(iter(s.values()))], key) for key, s in whole.items()}
    root = wanted_root(spec)
    fitting = [key for key in whole if len(whole) == 1 or parse_symbol(labels[key]).root == root]
    if len(fitting) != 1:
        raise InputError(
            f"{sample.file} holds {len(whole)} products side by side: "
            f"{listed(list(labels.values()))}.\nChoose one, as in "
            f"dataset.symbol={next(iter(labels.values()))}."
        )
    label = labels[fitting[0]]
    return whole[fitting[0]], label if len(whole) > 1 or parse_symbol(label).future else None


def _agreeing(sample: Sample, columns: dict[str, list[int]]) -> dict[str, int]:
    """Of several columns for a price, those that make bars and stand together come first.

    A chart's studies add columns such as a second Close. Otherwise the best name wins.
    """
    if len(columns) < len(PRICES) or all(len(places) == 1 for places in columns.values()):
        return {role: places[0] for role, places in columns.items()}
    columns = {role: places[:_MOST_CANDIDATES] for role, places in columns.items()}
    values = {n: sample.numbers(n) for places in columns.values() for n in places}

    def rank(places: tuple[int, ...]) -> tuple[bool, bool, int]:
        between = set(range(min(places), max(places))) - {*places, *columns["close"]}
        return not are_prices(*(values[n] for n in places)), bool(between), places[0]

    return dict(zip(PRICES, min(product(*columns.values()), key=rank), strict=True))


def _label(name: str, words: str) -> str:
    match = re.search(r"[\W_]*".join(map(re.escape, words.split())) + "!?", name, re.IGNORECASE)
    return (match[0] if match else words).upper()


def _unnamed_prices(sample: Sample, places: dict[str, int]) -> dict[str, int]:
    shapes = [sample.shape(n) for n in range(len(sample.names))]
    found = None
    if len(shapes) >= 5:
        dated = [n for n, shape in enumerate(shapes) if shape in ("stamp", "date")]
        timed = min(dated, key=lambda n: len(sample.columns[n][0]) < 8, default=0)
        beside = [n for n in (timed + 1, timed - 1) if 0 <= n < len(shapes)]
        clock = next((n for n in beside if shapes[timed] == "date" and is_clock(sample, n)), None)
        stamps = sample.columns[timed]
        clocks = [""] * len(stamps)
        if clock is not None and len(set(stamps)) < len(stamps):
            clocks = sample.columns[clock]
        columns = [sample.numbers(n) for n in range(len(shapes))]
        found = find_prices(columns, is_newest_first(stamps, clocks))
    # A name that we know outranks a guess that goes against it.
    if found and all(found[role] == n for role, n in places.items() if role in PRICES):
        return found | places
    words = {word for name in sample.names for word in re.findall(r"[a-z]+", name.lower())}
    ticks = words & {"size", "qty", "side", "bid", "ask"} or _has_ragged_times(sample)
    if ticks and not {"open", "high", "low"} & set(places):
        raise InputError(f"{sample.file} {TICKS}. {sample.described}\n{EXPORT_BARS}")
    missing = listed([price for price in PRICES if price not in places])
    raise InputError(
        f"{sample.file} has no column for {missing}. {sample.described}\n"
        f"Bars need all four prices. Does it have them under other names? {PLACE_THEM}"
    )


def _has_ragged_times(sample: Sample) -> bool:
    """The stamps of ticks end in any second, or any part of one."""
    clock = re.compile(r"(?:\d:\d\d:|[ T]\d{4}|^1\d{7})(\d\d(?:[., ]?\d+)?)")
    return any(
        len({match[1] for cell in cells if (match := clock.search(cell))}) > 5
        for cells in sample.columns
    )


def _symbols(sample: Sample, places: dict[str, int], guessed: bool) -> dict[str, int]:
    free = [n for n in range(len(sample.names)) if n not in places.values()]
    named = [n for n in sample.named("symbol") if n in free]
    named = [n for n in named if set(sample.headings[n].rest) <= {"raw", "local", "name", "code"}]
    # A bare "T" or "Name" counts where its cells look like tickers.
    named += [
        n
        for n in free
        if (sample.names[n].lower() in ("t", "s", "name") or (guessed and not sample.names[n]))
        and re.fullmatch(r"[@/]?\d?[A-Z][A-Z0-9.=!#:/_ -]{1,20}", sample.columns[n][0])
    ]
    named = [n for n in named if sample.columns[n][0] or sample.filled(n)]
    found = dict(zip(["id"], sample.named("id"), strict=False))
    if named:
        found["symbol"] = min(named, key=lambda n: not parse_symbol(sample.columns[n][0]).month)
    return found


class EmptyFileError(InputError):
    """The file is sound, but has no rows."""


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
