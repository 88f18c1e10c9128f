"""Selects one product's outright contracts, tells which each row is of, and follows the front."""

import re
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
from numpy.typing import NDArray

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.rows import Labels, Rows
from runner.ingest.symbols import MONTHS, dataset_root, month_number, parse_symbol, wanted_root
from runner.market.bars import Floats
from runner.market.clock import DAY, MINUTE, Stamps
from runner.market.spec import DatasetSpec
from runner.wording import counted, listed

# As shares of the day's highest price. Other months cost about as much, and spreads far less.
_LEAST_OUTRIGHT = 0.7
_MOST_SPREAD = 0.1
_MOST_CELLS = 20_000_000
_MONTHS_IN_NAMES = (
    r"(?<!\d)(?P<year>(20)?\d\d)[-_.]?(?P<month>0[1-9]|1[0-2])(?!\d)",  # 202503, rb2505
    r"(?<!\d)(?P<month>0[1-9]|1[0-2])[-_.]?(?P<year>(20)?\d\d)(?!\d)",  # 03-2025
    r"(?<!\d)(?P<year>(20)?\d\d)(?P<month>[FGHJKMNQUVXZ])(?![A-Z0-9])",  # 2025H
    rf"(?P<month>{'|'.join(MONTHS)})[-_ ]?(?P<year>(20)?\d\d)(?!\d)",  # MAR25
)
_LATE = 45 * DAY  # after its month begins, when a contract has expired
_EARLY = 20 * DAY
_OPENING = 15 * MINUTE
_OPENING_ROWS = 15
_THIN = 0.1  # of the busiest contract's volume


def choose_product(rows: Rows, spec: DatasetSpec, findings: Findings) -> tuple[Rows, str | None]:
    """The rows of the product that the config or the file names, and its root."""
    source, wanted = spec.path or spec.dir, wanted_root(spec)
    names = rows.symbol_names()
    if names and all(name.isdigit() for name in names) and rows.ids is None:
        rows, names = replace(rows, symbols=None, ids=rows.symbols), []
    if spec.symbol and rows.ids and spec.symbol in rows.ids.names:
        rows = rows.drop(~rows.ids.among([spec.symbol]), "of other ids", findings)
        spec = replace(spec, symbol=None)
        names, wanted = rows.symbol_names(), wanted_root(spec)
    if not rows.symbols or not names:
        if spec.symbol and rows.ids and spec.symbol.isdigit():
            ids = listed(rows.ids.present())
            raise InputError(f"{source} has no id {spec.symbol}, only {ids}.")
        if spec.symbol:
            findings.assumed(f"The rows have no symbols, so all were taken for {spec.symbol}.")
        return rows, wanted
    chosen = _matching(names, spec.symbol, wanted)
    outrights = [name for name in chosen or names if not parse_symbol(name).spread]
    roots = sorted({parse_symbol(name).root for name in outrights or chosen or names})
    if not chosen:
        held = names if spec.symbol and wanted in roots else roots
        fault = f"{source} holds {listed(held)}, and not {spec.symbol or wanted}."
        if spec.symbol:
            raise InputError(f"{fault}\nChoose one of them, as in dataset.symbol={held[0]}.")
        raise InputError(
            f"{fault}\nUse dataset=file or that product's own dataset. To trade {held[0]} on the "
            f"terms of {wanted}, add dataset.symbol={held[0]}."
        )
    if len(roots) > 1:
        raise InputError(
            f"{source} holds {len(roots)} products: {listed(roots)}.\n"
            f"Choose one, as in dataset.symbol={min(roots, key=len)}."
        )
    if dataset_root(spec) not in (None, roots[0]):
        findings.noticed(f"{roots[0]} is being traded on the terms of dataset={spec.name}.")
    others = sorted(set(names) - set(chosen))
    rows = rows.drop(
        rows.symbols.among(others), f"of other symbols ({listed(others, 3)})", findings
    )
    spreads = [name for name in chosen if parse_symbol(name).spread]
    if len(spreads) == len(chosen):
        raise InputError(
            f"{source} holds only spreads or options: {listed(spreads)}.\n"
            f"Export outright contracts, or the parent symbol {roots[0]}.FUT."
        )
    assert rows.symbols
    rows = rows.drop(rows.symbols.among(spreads), f"of spreads ({listed(spreads, 2)})", findings)
    return rows, roots[0]


def tell_contracts(rows: Rows, spec: DatasetSpec, findings: Findings) -> tuple[Rows, bool]:
    """The rows with their contracts, and whether the contracts' numbers follow expiry."""
    names = rows.symbol_names()
    dated = bool(names) and all(parse_symbol(name).month for name in names)
    if not dated and len({name.upper() for name in names}) > 1:
        raise InputError(
            f"{spec.path or spec.dir} holds {len(names)} series: {listed(names)}.\n"
            f"Choose one, as in dataset.symbol={names[0]}."
        )
    unnamed = rows.symbols.among([""]) if rows.symbols else np.ones(len(rows), bool)
    if rows.ids and len(rows.ids.present()) > 1 and (unnamed.any() or not dated):
        rows = _without_spreads(rows, rows.ids, spec, findings)
        assert rows.ids
        return replace(rows, contract=rows.ids.codes), False
    if not dated and (by_month := _contracts_by_month(rows, spec, findings)):
        return by_month, True
    if not dated or (len(names) == 1 and unnamed.any()):
        return rows, False
    rows = rows.drop(unnamed, "without a symbol, among rows of several contracts", findings)
    assert rows.symbols
    return replace(rows, contract=_expiries(rows, rows.symbols)), True


def _matching(names: list[str], symbol: str | None, root: str | None) -> list[str]:
    if symbol is not None:
        wanted = parse_symbol(symbol)
        exact = [name for name in names if name.upper() == symbol.upper()]
        if exact or wanted.spread:
            return exact
        if wanted.month:  # ESZ4 is ESZ24
            found = ((name, parse_symbol(name)) for name in names)
            return [
                name
                for name, its in found
                if (its.root, its.month) == (wanted.root, wanted.month)
                and (its.year.endswith(wanted.year) or wanted.year.endswith(its.year))
            ]
    return [name for name in names if root in (None, parse_symbol(name).root)]


def _expiries(rows: Rows, symbols: Labels) -> np.ndarray:
    """Each row's expiry in months since the year 0. The stamp decides if ESZ4 is 2014 or 2024."""
    parsed = [parse_symbol(name) for name in symbols.names]
    days = rows.stamps // DAY
    calendar = np.arange(days.min(), days.max() + 1).astype("datetime64[D]")
    years = calendar.astype("datetime64[Y]").astype(np.int32) + 1970
    # From last year, since a few contracts trade on into January.
    since = np.arange(years[0], years[-1] + 1)[:, None] - 1
    written = np.array([int(symbol.year or 0) for symbol in parsed])
    cycle = np.array([10 ** len(symbol.year) for symbol in parsed])
    months = 12 * (since + (written - since) % cycle) + [symbol.month for symbol in parsed]
    return np.asarray(months.astype(np.int32)[(years - years[0])[days - days.min()], symbols.codes])


def _without_spreads(rows: Rows, ids: Labels, spec: DatasetSpec, findings: Findings) -> Rows:
    """Drop spreads by their low prices, for rows with ids alone. Ids are reused, so go by day."""
    days, day = np.unique(rows.stamps // DAY, return_inverse=True)
    shape = (len(days), len(ids.names))
    if shape[0] * shape[1] > _MOST_CELLS:
        raise _several(ids.present(), spec)
    cell = day * shape[1] + ids.codes
    size = np.abs(rows.values["close"])
    priced = (size > 0) & (size < 9e18)

    def total(weights: np.ndarray) -> np.ndarray:
        return np.bincount(cell, weights, shape[0] * shape[1]).reshape(shape)

    count = total(priced)
    price = np.exp(total(np.log(np.where(priced, size, 1))) / np.maximum(count, 1)) * (count > 0)
    busy = count >= 0.1 * count.max(axis=1, keepdims=True)
    ratio = price / np.maximum((price * busy).max(axis=1, keepdims=True), 1e-300)
    outright = (ratio >= _LEAST_OUTRIGHT) & (ratio <= 1 / _LEAST_OUTRIGHT)
    # A cheaper product must not pass for a spread: a busy one has to be the gap between two months.
    cheap = count * ~outright
    for code in np.flatnonzero(cheap.sum(axis=0) > 0.3 * (count.max(axis=1) @ (count > 0))):
        when = int(cheap[:, code].argmax())
        if count[when, code] < min(20, count[when].max() / 2):
            continue
        months = sorted(np.flatnonzero(outright[when]).tolist(), key=lambda n: -count[when, n])[:6]
        today = rows.take(day == when)
        if ratio[when, code] > _MOST_SPREAD or not _is_gap(today, int(code), months):
            prices = [f"{ids.names[n]} (near {price[when, n]:.5g})" for n in (months[0], code)]
            raise _several(prices, spec)
    findings.assumed("Only ids tell the contracts apart, so spreads were known by their prices.")
    return rows.drop(~outright.ravel()[cell], "of spreads", findings)


def _is_gap(rows: Rows, code: int, months: list[int]) -> bool:
    assert rows.ids
    own = {n: rows.ids.codes == n for n in (code, *months)}
    level = {n: np.nanmedian(rows.values["close"][mask]) for n, mask in own.items()}
    spans = (rows.values["high"] - rows.values["low"])[own[months[0]]]
    slack = max(0.25 * abs(level[code]), 2 * np.nanmean(spans))
    for near, far in combinations(months, 2):
        _, one, other = np.intersect1d(
            rows.stamps[own[near]], rows.stamps[own[far]], return_indices=True
        )
        gaps = rows.values["close"][own[near]][one] - rows.values["close"][own[far]][other]
        if len(gaps) and abs(abs(np.median(gaps)) - abs(level[code])) <= slack:
            return True
    return False


def _several(ids: list[str], spec: DatasetSpec) -> InputError:
    return InputError(
        f"{spec.path or spec.dir} has no symbols, and its ids seem to be of several products: "
        f"{listed(ids)}.\nExport it with symbols, or choose one id, as in "
        f"dataset.symbol={ids[0].split()[0]}."
    )


def _contracts_by_month(rows: Rows, spec: DatasetSpec, findings: Findings) -> Rows | None:
    """Take files that are named by a month for one contract each. None if they are one series.

    The files of one series agree where they overlap, and each reaches the month in its name.
    """
    names = rows.origins.files
    if len(names) < 2 or spec.conflicts != "refuse":
        return None
    file = rows.origins.file_of(rows.origin)
    for months in filter(None, (_months(names, spelling) for spelling in _MONTHS_IN_NAMES)):
        begins = np.array(months, "datetime64[M]").astype("datetime64[ns]").astype(np.int64)
        last = np.zeros(len(names), np.int64)
        np.maximum.at(last, file, rows.stamps)
        if (last > begins + _LATE).any():
            continue
        if (last < begins - _EARLY).any() or _disagree(rows, file, np.argsort(months)):
            short = [name.rpartition("/")[2] for name in names]
            findings.assumed(f"Took each file for the contract of its month: {listed(short)}.")
            return replace(rows, contract=np.array(months, np.int32)[file])
    return None


def _months(names: list[str], spelling: str) -> list[int] | None:
    """Each name's month, counted from 1970, if the names differ in that alone."""
    months, rests = [], set()
    for name in map(str.upper, names):
        if not (found := list(re.finditer(spelling, name))):
            return None
        match = found[-1]
        months.append(12 * (30 + int(match["year"][-2:])) + month_number(match["month"]) - 1)
        rests.add((name[: match.start()], name[match.end() :]))
    return months if len(rests) == 1 else None


def _disagree(rows: Rows, file: np.ndarray, order: np.ndarray) -> bool:
    """Whether two neighbouring files give mostly other closes for the same stamps."""
    for pair in pairwise(order):
        one, other = (rows.take(file == number) for number in pair)
        _, here, there = np.intersect1d(one.stamps, other.stamps, return_indices=True)
        differ = one.values["close"][here] != other.values["close"][there]
        if differ.sum() > max(2, len(differ) / 2):
            return True
    return False


def follow_front_month(rows: Rows, by_expiry: bool, findings: Findings) -> Rows:
    """Keep each UTC day's rows of the previous day's busiest contract, never rolling back.

    The rows are in time order. `by_expiry` says that the contracts' numbers rise with expiry.
    """
    if rows.contract is None:
        return rows
    numbers = np.flatnonzero(np.bincount(rows.contract))
    switches = np.count_nonzero(np.diff(rows.contract))
    if switches < 3 * len(numbers) and np.diff(rows.stamps).all():
        return rows  # the vendor has chosen already
    contract = np.searchsorted(numbers, rows.contract)
    volume = rows.values["volume"]
    if not volume.any():
        findings.assumed("Without volume, the contract with the most bars counted as the busiest.")
        volume = np.ones(len(rows))
    starts = [0, *(np.flatnonzero(np.diff(rows.stamps // DAY)) + 1), len(rows)]
    last_day = np.zeros(len(numbers), np.int64)
    for day in range(len(starts) - 1):
        last_day[contract[starts[day] : starts[day + 1]]] = day
    # When a contract expires is known in advance, so its last day may stand in for an id's month.
    expiry = numbers if by_expiry else last_day
    allowed = np.ones(len(numbers), bool)
    keep = np.zeros(len(rows), bool)
    front, thin_days, traded = -1, 0, np.zeros(len(numbers))
    for day in range(len(starts) - 1):
        today = slice(starts[day], starts[day + 1])
        allowed &= last_day >= day
        leader = int(np.where(allowed, traded, -1).argmax())
        if front >= 0 and allowed[front] and traded[leader] <= traded[front]:
            leader = front
        elif not allowed[leader] or traded[leader] == 0:
            later = allowed[contract[today]]
            leader = _opener(
                rows.stamps[today][later], contract[today][later], volume[today][later], by_expiry
            )
        if leader != front and leader >= 0:
            allowed &= expiry >= expiry[leader]
            if front >= 0:
                allowed[front] = False
            front = leader
        keep[today] = contract[today] == front
        traded[:] = np.bincount(contract[today], volume[today], len(numbers))
        thin_days += bool(traded[front] < _THIN * traded.max())
    rows = rows.drop(~keep, "of other months than the front month", findings)
    if thin_days:
        findings.noticed(
            f"On {counted(thin_days, 'day')} the contract followed had under a tenth of the "
            "busiest one's volume. Look for holes in the export, or choose a contract with "
            "dataset.symbol."
        )
    return rows


def _opener(stamps: Stamps, contract: NDArray[np.int64], volume: Floats, by_expiry: bool) -> int:
    """Choose the first contract: the nearest month that is busy in the opening minutes."""
    if len(stamps) == 0:
        return -1
    count = max(int(np.searchsorted(stamps, stamps[0] + _OPENING)), _OPENING_ROWS)
    traded = np.bincount(contract[:count], volume[:count] + 1e-9)
    return int((traded >= _THIN * traded.max()).argmax() if by_expiry else traded.argmax())
