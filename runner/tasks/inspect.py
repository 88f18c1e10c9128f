"""task=inspect: what was read, what was changed, and how it would be split."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from rich.console import RenderableType
from rich.table import Table

from runner.console.output import Output
from runner.ingest.load import Reading, read_dataset
from runner.ingest.pool import PoolReader, pool_lines, pool_use
from runner.job import Job, as_words
from runner.market.bars import PRICES, Bars, iso
from runner.market.features import require_movement
from runner.market.spec import DatasetSpec
from runner.market.splits import bars_needed, split_bars
from runner.wording import counted, duration, listed

_HEADINGS = {"dropped": "Changed", "mended": "Changed", "assumed": "Assumed", "noticed": "Noticed"}
_HEADINGS["chosen"] = "As set"
_ORDER = ("timestamp", "time", *PRICES, "volume", "more_volume", "symbol", "id")
_FEWEST_STILL_BARS = 100  # fewer bars without a price change may just be a quiet hour


def execute(jobs: Sequence[Job], out: Output) -> None:
    pools = PoolReader()
    for job, guard in out.each(jobs):
        with guard:
            reading = read_dataset(job.dataset)
            fields = _fields(reading, job.dataset)
            if job.dataset.pool and fields["splits"]:
                fields["pool"] = pool_use(pools.added_to(reading.bars, job.dataset), job.dataset)
            out.record(fields)
            if job is not jobs[0]:
                out.show("")
            out.show(_view(reading, fields, as_words(job.origin.varied)))


def _fields(reading: Reading, spec: DatasetSpec) -> dict[str, Any]:
    """What was read, as output=json gives it."""
    bars = reading.bars
    stamps, close = bars.stamps(), bars.column("close")
    return {
        "dataset": spec.name,
        "instrument": bars.instrument,
        "synthetic": bars.synthetic,
        "files": [asdict(file) for file in reading.files],
        "rows": bars.rows,
        "bars": len(bars),
        "first": iso(stamps[0]),
        "last": iso(stamps[-1]),
        "first_close": float(close[0]),
        "last_close": float(close[-1]),
        "volume": float(bars.column("volume").sum()),
        "own_columns": bars.own_columns,
        "interval_s": bars.interval_s,
        "rolls": [iso(roll) for roll in bars.rolls],
        "terms": asdict(bars.terms),
        "bars_needed": bars_needed(spec.horizon),
        "splits": _checked_splits(bars, spec),
        "warnings": list(bars.warnings),
        "findings": [asdict(finding) for finding in reading.findings],
        "sha256": bars.digest(),
    }


def _checked_splits(bars: Bars, spec: DatasetSpec) -> dict[str, dict[str, Any]] | None:
    """Each part's size and period, or None for too few bars. Refuses prices that never move."""
    if len(bars) < bars_needed(spec.horizon):
        if len(bars) >= _FEWEST_STILL_BARS:
            require_movement(bars, range(1, len(bars)))
        return None
    stamps, splits = bars.stamps(), split_bars(bars, spec)
    require_movement(bars, splits.train)
    return {
        name: {"bars": len(rows), "first": iso(stamps[rows[0]]), "last": iso(stamps[rows[-1]])}
        for name, rows in vars(splits).items()
    }


def _view(reading: Reading, fields: dict[str, Any], overrides: Sequence[str]) -> Table:
    """What was read, as a table. `fields` is the result of `_fields`."""
    bars, terms = reading.bars, reading.bars.terms
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")

    def section(heading: str, lines: Sequence[RenderableType]) -> None:
        for number, line in enumerate(lines):
            table.add_row("" if number else heading, line)

    section("Job", [" ".join(overrides)] * bool(overrides))
    section("Read", _files(reading))
    section("Yours", [listed([*map(_printable, bars.own_columns)], 20)] * bool(bars.own_columns))
    if ignored := dict.fromkeys(_printable(n) for file in reading.files for n in file.ignored):
        table.add_row("Ignored", listed(list(ignored), 20))
    product = f" of {bars.instrument}" if bars.instrument and not bars.synthetic else ""
    length, source = duration(bars.interval_s), counted(bars.rows, "row")
    table.add_row("Bars", f"{len(bars):,}{product}, each {length} long, from {source}")
    for end in ("first", "last"):
        close = fields[f"{end}_close"]
        table.add_row(end.title(), f"{_time(fields[end])}, closing at {close:.10g}")
    table.add_row("Rolls", listed([_time(roll) for roll in fields["rolls"]], 12) or "none known")
    tick = np.format_float_positional(terms.tick_size, 10, trim="-")
    side = f"{_money(terms.side_usd)} a side with slippage"
    table.add_row("Terms", f"tick {tick}, ${terms.point_value:,.10g} a point, {side}")
    if fields["splits"] is None:
        table.add_row("Split", f"too short to train on: that needs {fields['bars_needed']:,} bars")
    for name, part in (fields["splits"] or {}).items():
        period = f"{_time(part['first']).removesuffix(' UTC')} to {_time(part['last'])}"
        table.add_row(name.title(), f"{period}, {counted(part['bars'], 'bar')}")
    section("Pool", pool_lines(fields["pool"]) if "pool" in fields else [])
    for heading in dict.fromkeys(_HEADINGS.values()):
        texts = [finding.text for finding in reading.findings if _HEADINGS[finding.kind] == heading]
        if texts or heading == "Changed":
            table.add_row()
            section(heading, [_bullet(text) for text in texts] or ["nothing"])
    return table


def _files(reading: Reading) -> list[str]:
    if not reading.files:
        return ["the generated sample"]
    first, last = reading.files[0], reading.files[-1]
    several = f"{len(reading.files):,} files, {first.name} to {last.name}"
    layouts = dict.fromkeys(
        f"{file.format}: "
        + ", ".join(
            role if name.lower() == role else f"{role} from {_printable(name)}"
            for role in _ORDER
            if (name := file.columns.get(role))
        )
        for file in reading.files
    )
    return [first.name if first is last else several, *list(layouts)[:5]]


def _bullet(text: str) -> Table:
    item = Table.grid(padding=(0, 1))
    item.add_column()
    item.add_column(overflow="fold")
    item.add_row("-", text)
    return item


def _money(usd: float) -> str:
    return f"${usd:,.2f}" if abs(usd - round(usd, 2)) < 1e-9 else f"${usd:,.6g}"


def _printable(name: str) -> str:
    return "".join(filter(str.isprintable, name))


def _time(stamp: str) -> str:
    return stamp.replace("T", " ").removesuffix("Z").removesuffix(":00") + " UTC"
