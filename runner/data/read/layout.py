"""Which column holds what: by the user's word, else by its name, else by its values."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runner.data.bars import PRICES
from runner.data.findings import Findings, listed, quoted
from runner.data.read.headings import heading, zone_of
from runner.data.read.numbers import MISSING, Floats, rough_number
from runner.data.read.spelling import Shape, shape_of
from runner.data.read.unnamed import find_prices, find_volume, is_newest_first
from runner.data.spec import DatasetSpec, zone_named
from runner.data.symbols import parse_symbol, wanted_root
from runner.errors import InputError

_SIDES = ("", "trade", "last", "raw", "mid", "bid", "b", "ask", "a", "adj", "adjusted")
_OTHER_TIMES = {"expiry", "expiration", "recv", "out", "created", "updated", "download", "export"}
_CLOSING = {"close", "closing", "end", "ending"}
_DERIVED = {"ma", "sma", "ema", "avg", "average", "weighted", "delta", "change", "%", "cum"}
_DERIVED |= {"cumulative", "taker", "buy", "sell", "bid", "ask", "up", "down", "ratio", "implied"}
_HALVES = [("up", "down"), ("upvolume", "downvolume"), ("upvol", "downvol")]
_HALVES += [("bidvolume", "askvolume"), ("buyvolume", "sellvolume")]
_PLACE_THEM = "Say which is which, as in dataset.columns=date,time,open,high,low,close,volume."


@dataclass(frozen=True)
class Layout:
    # timestamp, the four prices, and any of time (a clock to go with a date), volume,
    # more_volume (to add to it), symbol and id
    places: dict[str, int]
    names: dict[str, str]  # as the file calls them
    zone: str | None = None
    marks_close: bool = False
    label: str | None = None  # a symbol in the header


class Sample:
    """The names of a file's columns, which may be empty, and some of its cells as text."""

    def __init__(self, file: str, names: list[str], columns: list[list[str]]) -> None:
        self.file, self.names, self.columns = file, names, columns
        self.headings = [heading(name) for name in names]

    def named(self, role: str) -> list[int]:
        found = [n for n, each in enumerate(self.headings) if each.role == role]
        return sorted(found, key=lambda n: self.headings[n].rank)

    def filled(self, place: int) -> list[str]:
        return [cell for cell in self.columns[place] if not re.match(MISSING, cell)]

    def shape(self, place: int) -> Shape | None:
        cells = [cell for cell in self.columns[place] if cell]
        shapes = Counter(map(shape_of, cells[:3] + cells[3 :: len(cells) // 7 + 1]))
        if shapes[None] >= shapes.total() / 2:
            return None
        if shapes["clock"] and shapes["clock"] >= shapes["stamp"]:
            return "clock"  # 120000 might be a date, but not beside 093000
        return "stamp" if shapes["stamp"] else "date"

    def numbers(self, place: int) -> Floats:
        values = np.array([rough_number(cell) for cell in self.columns[place]])
        return np.where(np.abs(values) < 9e18, values, np.nan)

    @cached_property
    def described(self) -> str:
        if any(self.names):
            return f"Its columns are {listed([quoted(name) for name in self.names], 12)}."
        return f"Its first row is {listed([quoted(cells[0]) for cells in self.columns], 12)}."


def find_layout(sample: Sample, spec: DatasetSpec, findings: Findings) -> Layout:
    places = _chosen(sample, spec)
    complete = any(isinstance(place, int) for place in spec.column_choices().values())
    label, guessed = None, False
    if not all(price in places for price in PRICES):
        named, label = _named_prices(sample, places, spec, findings)
        places = named | places
    if not all(price in places for price in PRICES):
        places, guessed = _unnamed_prices(sample, places), True
    if "timestamp" not in places:
        places = _times(sample, places) | places
    if not complete:
        places = _symbols(sample, places, guessed) | places
        if "volume" not in places:
            places |= _volume(sample, places, guessed)
    names = {role: sample.names[n] or f"column {n + 1}" for role, n in places.items()}
    if guessed:
        roles = {n: role for role, n in places.items()}
        if "time" in places:
            roles[places["timestamp"]] = "date"
        order = ",".join(roles.get(n, "-") for n in range(max(roles) + 1))
        findings.assumed(
            f"No header names the prices, so the columns were told by their values as {order}. "
            "dataset.columns overrides that."
        )
    timed = [sample.names[places[role]] for role in ("timestamp", "time") if role in places]
    zone = zone_of(" ".join(timed))
    closing = any(_CLOSING & set(heading(name).rest) for name in timed)
    return Layout(places, names, zone if zone and zone_named(zone) else None, closing, label)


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
    sets: dict[str, dict[str, int]] = {}
    for role in PRICES:
        for n in sample.named(role):
            if n == 0 and sample.shape(n) and np.isnan(sample.numbers(n)).all():
                continue  # a table with two header rows can have "Price" above its dates
            sets.setdefault(" ".join(sample.headings[n].rest), {}).setdefault(role, n)
    whole = {key: s for key, s in sets.items() if all(p in s or p in chosen for p in PRICES)}
    if not whole:
        return sets.get("", {}), None
    if not chosen and len({sample.names[n] for n in whole.get("", {}).values()}) == 4:
        twice = [n for n in whole[""].values() if sample.names.count(sample.names[n]) > 1]
        if len(twice) == 4:
            raise InputError(f"{sample.file} has two sets of prices of one name.\n{_PLACE_THEM}")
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
        clock = next((n for n in beside if shapes[timed] == "date" and _is_clock(sample, n)), None)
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
    if not {"open", "high", "low"} & set(places) and words & {"size", "qty", "side", "bid", "ask"}:
        raise InputError(
            f"{sample.file} holds trades or quotes, not bars. {sample.described}\n"
            "Export OHLCV bars, such as one-minute ones."
        )
    missing = listed([price for price in PRICES if price not in places])
    raise InputError(
        f"{sample.file} has no column for {missing}. {sample.described}\n"
        f"Bars need all four prices. Does it have them under other names? {_PLACE_THEM}"
    )


def _times(sample: Sample, places: dict[str, int]) -> dict[str, int]:
    free = [n for n in range(len(sample.names)) if n not in places.values()]
    named = [n for n in sample.named("time") if n in free]
    named = [n for n in named if not _OTHER_TIMES & set(sample.headings[n].rest)]
    unnamed = [n for n in free if sample.headings[n].role in (None, "close")]
    for candidates in (named, sorted(named + unnamed)):
        shapes = {n: sample.shape(n) for n in candidates}
        if candidates is not named:  # a count such as 45000 is a date only if nothing else is
            plain = [n for n in shapes if re.fullmatch(r"[\d.]{,7}", sample.columns[n][0])]
            if any(shapes[n] in ("stamp", "date") for n in shapes if n not in plain):
                shapes |= {n: "clock" for n in plain if shapes[n]}
        if found := _best_times(sample, shapes, named, places):
            return found
    if named and sample.shape(named[0]) is None:
        return {"timestamp": named[0]}  # reading it will show which cell is no time
    raise InputError(f"{sample.file} has no column of dates. {sample.described}\n{_PLACE_THEM}")


def _best_times(
    sample: Sample, shapes: dict[int, Shape | None], named: list[int], places: dict[str, int]
) -> dict[str, int]:
    def closing(n: int) -> bool:
        return bool(_CLOSING & set(sample.headings[n].rest))

    def is_day(n: int) -> bool:
        return "dat" in sample.names[n].lower()

    def zoned(n: int) -> bool:
        cell = sample.columns[n][0]
        epoch_or_offset = re.search(r"^1\d{9}(\d{3})*$|Z$|:\d\d[+-]\d\d:?\d\d$", cell)
        return bool(epoch_or_offset) or zone_of(sample.names[n]) == "UTC"

    def short(n: int) -> bool:  # 120500 may be a date, and 120500000 a stamp, or both a clock
        return bool(re.fullmatch(r"\d{5,6}|\d{9}", sample.columns[n][0]))

    dates = [n for n, shape in shapes.items() if shape == "date"]
    stamps = [n for n, shape in shapes.items() if shape == "stamp" and not (dates and short(n))]
    if stamps:
        # A date and a clock that mark the start win over a stamp that marks the close.
        best = min(stamps, key=lambda n: (closing(n), n not in named, bool(named) and not zoned(n)))
        if not (
            closing(best) and any(not closing(n) for n in dates) and "clock" in shapes.values()
        ):
            return {"timestamp": best}
    if not dates:
        return {}
    day = min(dates, key=lambda n: (closing(n), n not in named, short(n), not is_day(n)))
    clocks = [n for n in named if n != day and _is_clock(sample, n)]
    repeats = len(set(sample.columns[day])) < len(sample.columns[day])
    for n in (day + 1, day - 1):  # an unnamed clock stands beside its date
        free = 0 <= n < len(sample.names) and n not in places.values()
        if free and sample.headings[n].role is None and _is_clock(sample, n):
            written = ":" in sample.columns[n][0]
            if written or (repeats and n > day and len(set(sample.columns[n])) > 1):
                clocks.append(n)
    return {"timestamp": day} | ({"time": min(clocks, key=closing)} if clocks else {})


def _is_clock(sample: Sample, place: int) -> bool:
    if re.fullmatch(r"(?i)\W*(day|period|index|d|date)\W*", sample.names[place]):
        return False
    cells = sample.filled(place)[:20]
    fits = [
        bool(re.fullmatch(r"\d{1,6}|\d{9}", cell)) or shape_of(cell) == "clock" for cell in cells
    ]
    return sum(fits) > len(fits) / 2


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


def _volume(sample: Sample, places: dict[str, int], guessed: bool) -> dict[str, int]:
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
        values = {n: sample.numbers(n) for n in named}
        named = [n for n in named if (values[n] > 0).any()] or named
        close = sample.numbers(places["close"])
        for other in named[1:]:  # we want units traded, not their worth in money
            worth = np.isclose(values[named[0]], values[other] * close, rtol=0.05, atol=0)
            if worth.mean() > 0.8:
                return {"volume": other}
    if named:
        return {"volume": named[0]}
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in sample.names]
    for up, down in _HALVES:
        if up in plain and down in plain:
            return {"volume": plain.index(up), "more_volume": plain.index(down)}
    if not guessed:
        return {}
    return find_volume([sample.numbers(n) for n in range(len(plain))], places)
