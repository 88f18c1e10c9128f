"""Reads `dataset.pool`: other markets, or earlier years, that a forecaster trains on as well."""

import glob
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.jumps import MIXED
from runner.ingest.load import load_bars
from runner.ingest.read.files import read_sheets
from runner.ingest.read.parse import parse_rows
from runner.ingest.read.sources import find_sources
from runner.ingest.symbols import MONTHS, parse_symbol, wanted_root
from runner.market.bars import Bars, iso
from runner.market.dataset import usable
from runner.market.pool_entries import JOBS, OF_A_PLATFORM, OF_A_PRODUCT, parse_entry
from runner.market.shelf import Shelf
from runner.market.spec import DatasetSpec
from runner.market.splits import split_bars
from runner.result import Pooled
from runner.wording import duration

# What differs between the names of one market's files: a contract, a month, a date or a number.
_SERIAL = re.compile(
    r"((?:(?<=[A-Z\d]{2})|(?<=[._ ]))[FGHJKMNQUVXZ]\d{1,4}(?![A-Z\d!])"
    rf"|(?<![A-Z])(?:{'|'.join(MONTHS)})(?![A-Z])"
    r"|\d{4,}|(?<![A-Z\d])\d+(?![A-Z\d]))",
    re.IGNORECASE,
)
_COMPARED, _FEWEST_MOVES = 500, 50  # bars, to tell whether two series are one market
_UNUSED = (
    "Nothing in dataset.pool is of use, so this trains without a pool. A pool needs bars that the "
    "market lacks, from before the end of its training part."
)
_ONE_MARKET = (
    "Files whose names differ only in a number, a date or a contract are read as one market. Give "
    "each market an entry of its own."
)
log = logging.getLogger(__name__)


class PoolReader:
    """Reads each pooled file once, however many datasets name it, and keeps it on the shelf."""

    def __init__(self, shelf: Shelf | None = None) -> None:
        shelf = shelf or Shelf()
        self._shelved = cache(lambda spec: shelf.put(load_bars(spec)))
        self._products = cache(_products)

    def added_to(self, bars: Bars, spec: DatasetSpec) -> Bars:
        """The dataset's `bars`, with its pool. No bar of any market is in them twice."""
        markets: list[Bars] = []
        for entry in sorted({*spec.pool} - {JOBS}):
            try:
                markets += self._read(entry, spec, bars.interval_s)
            except InputError as error:
                if entry.startswith(f"{JOBS}#"):  # that job fails alone, or has longer bars
                    log.warning(f"Another job's bars are left out of the pool. {error}")
                    continue
                said = str(error).replace("dataset.path", "dataset.pool")
                hint = "\nA pooled file takes a key after its name, as in FILE#timezone=UTC."
                hint *= "dataset." in said.replace("dataset.pool", "")
                hint += f"\n{_ONE_MARKET}" * ("dataset.conflicts" in said)
                raise InputError(f"In dataset.pool: {said}{hint}") from error
        # Neither a name nor a late bar may decide the order, since that decides the batches.
        markets.sort(key=lambda m: (m.stamps()[0], m.column("close")[:_COMPARED].tolist(), -len(m)))
        pool: list[Bars] = []
        for market in markets:
            ends = [other.stamps()[-1] for other in pool if _is_same(market, other)]
            known = np.searchsorted(market.stamps(), max(ends), side="right") if ends else 0
            if known < len(market):
                pool.append(replace(market, table=market.table.slice(known)))
        before = bars.stamps()[0] - 1
        return replace(bars, pool=tuple(m.until(before) if _is_same(m, bars) else m for m in pool))

    def _read(self, entry: str, own: DatasetSpec, interval_s: float) -> Iterator[Bars]:
        for name, spec in self._markets(entry, own):
            market = self._shelved(spec)()
            if mixed := [warning for warning in market.warnings if MIXED in warning]:
                raise InputError(f"{mixed[0]} {_ONE_MARKET}")
            if interval_s % market.interval_s:
                lengths = f"{duration(market.interval_s)} cannot be made {duration(interval_s)}"
                fault = f"{name} is no use to this market: its bars of {lengths} long."
                raise InputError(f"{fault} Leave it out, or export shorter bars.")
            if market.interval_s < interval_s:
                market = self._shelved(replace(spec, resample=f"{interval_s:.0f}s"))()
            yield replace(market, name=name)

    def _markets(self, entry: str, own: DatasetSpec) -> Iterator[tuple[str, DatasetSpec]]:
        """The name of each market in an entry, and the config that reads it."""
        place, given = parse_entry(entry)
        if place == JOBS:
            spec = DatasetSpec(**given)
            yield wanted_root(spec) or _short(spec.path or spec.dir), spec
            return
        own_files = set() if own.name == "sample" else _files(own)
        for path in [place] if "symbol" in given else _series(place):
            spec = DatasetSpec(path=path, **_settings(own, OF_A_PLATFORM) | given)
            roots = [] if spec.symbol else self._products(spec)
            for root in roots if len(roots) > 1 else [spec.symbol]:
                product: dict[str, Any] = {"symbol": root}
                if root in (None, wanted_root(own)) and _files(spec) <= own_files:
                    product = _settings(own, ("name", *OF_A_PRODUCT)) | given
                yield (
                    f"{root} in {_short(path)}" if root else _short(path),
                    replace(spec, **product),
                )


def load_with_pool(spec: DatasetSpec) -> Bars:
    """The bars that a new run of one dataset trains on."""
    bars = PoolReader().added_to(load_bars(spec), spec)
    tell_use(bars, spec)
    return bars


def in_training(bars: Bars, spec: DatasetSpec) -> list[Bars]:
    """Each pooled market up to the training part's last bar, or empty if that is too little."""
    last = int(bars.stamps()[split_bars(bars, spec).train.stop - 1])
    return [usable(market, last, spec.horizon) for market in bars.pool]


def pool_use(bars: Bars, spec: DatasetSpec) -> list[Pooled]:
    """How many bars of each pooled market a search trains on."""
    use: list[Pooled] = []
    for market, used in zip(bars.pool, in_training(bars, spec), strict=True):
        text = "none, as too few are early enough"
        if used:
            first, last = (iso(stamp)[:10] for stamp in used.stamps()[[0, -1]])
            text = f"{len(used):,} {'synthetic ' * used.synthetic}bars, {first} to {last}"
        elif not market:
            text = "none that the market lacks"
        name, warnings = market.name, list(market.warnings)
        use.append(Pooled(name=name, bars=len(used), text=f"{name}: {text}", warnings=warnings))
    return sorted(use, key=lambda each: each["name"])


def pool_lines(use: list[Pooled]) -> list[str]:
    """A line for each market, and one more if none is of use."""
    return [each["text"] for each in use] + [_UNUSED] * (not any(each["bars"] for each in use))


def tell_use(bars: Bars, spec: DatasetSpec, label: str = "") -> None:
    """Log a line for each pooled market, or only a warning if none is of use."""
    if not spec.pool:
        return
    use = pool_use(bars, spec)
    if any(each["bars"] for each in use):
        log.info("\n".join(f"{label}Pooling {each['text']}." for each in use))
    else:
        log.warning(label + _UNUSED)


def _series(place: str) -> Iterator[str]:
    """A path or a glob for each series: the files whose names differ only in a date or the like."""
    alike = defaultdict(list)
    for source in find_sources(DatasetSpec(path=place)):
        parts = _SERIAL.split(source.name)
        alike[tuple(parts[::2])].append(parts)
    for names in alike.values():
        if len(alike) == 1 or len(names) == 1:
            yield place if len(alike) == 1 else "".join(names[0])
            continue
        columns = zip(*names, strict=True)
        pattern = "".join(glob.escape(c[0]) if len({*c}) == 1 else "*" for c in columns)
        if len(_files(DatasetSpec(path=pattern))) != len(names):
            raise InputError(
                f"The names in {place} do not show which files are one market. Give each market a "
                "folder or a glob of its own."
            )
        yield pattern


def _products(spec: DatasetSpec) -> list[str]:
    """The products that the rows name. A Databento file may hold several."""
    rows = parse_rows(read_sheets(spec, Findings()), spec, Findings())
    symbols = (parse_symbol(name) for name in rows.symbol_names() if not name.isdigit())
    return sorted({symbol.root for symbol in symbols if not symbol.spread})


def _is_same(one: Bars, other: Bars) -> bool:
    """Whether two series are of one product, or else move alike on the first bars of both."""
    if one.instrument and one.instrument == other.instrument and not one.synthetic:
        return True
    start = max(one.stamps()[0], other.stamps()[0])
    a, b = (
        replace(m, table=m.table.slice(np.searchsorted(m.stamps(), start), _COMPARED))
        for m in (one, other)
    )
    _, in_a, in_b = np.intersect1d(a.stamps(), b.stamps(), return_indices=True)
    moves = np.sign(np.diff([a.column("close")[in_a], b.column("close")[in_b]]))
    return bool(moves[0] @ moves[1] > 0.9 * max(_FEWEST_MOVES, moves.any(axis=0).sum()))


def _settings(spec: DatasetSpec, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: getattr(spec, key) for key in keys}


def _files(spec: DatasetSpec) -> set[str]:
    return {os.path.normpath(source.path) for source in find_sources(spec)}


def _short(path: str) -> str:
    """A file's name. A glob keeps its folder too, which may be all that names the market."""
    return "/".join(path.rstrip("/").split("/")[-1 - glob.has_magic(path) :])
