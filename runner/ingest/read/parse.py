"""Parses the cells of all sheets into rows of numbers."""

import unicodedata
from collections import defaultdict
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from runner.errors import InputError
from runner.ingest.checks import drop_bad
from runner.ingest.findings import Findings
from runner.ingest.read.layout import OWN, Sheet
from runner.ingest.read.limits import damaged
from runner.ingest.read.numbers import (
    MISSING,
    decimal_mark,
    is_text,
    matches,
    read_numbers,
    read_own_column,
)
from runner.ingest.read.times import TimeReader
from runner.ingest.read.zones import to_utc
from runner.ingest.rows import Labels, Origins, Rows, usual_step
from runner.market.bars import NO_VALUE, PRICES, Floats, Mask
from runner.market.clock import MINUTE, NO_TIME, SECOND, Stamps
from runner.market.spec import DatasetSpec
from runner.wording import counted, duration, quoted

T = TypeVar("T", bound=np.generic)


def count_rows(sheets: list[Sheet]) -> int:
    return sum(len(sheet.cells) + len(sheet.torn) for sheet in sheets)


def parse_rows(sheets: list[Sheet], spec: DatasetSpec, findings: Findings) -> Rows:
    """Parse the sheets in order, and drop the rows that lack a readable time or some cells."""
    _account_for_lines(sheets, spec, findings)
    # Files of one layout are parsed together, so that any of them can settle the date order.
    alike: dict[object, list[Sheet]] = defaultdict(list)
    for sheet in sheets:
        if len(sheet.cells):
            kind = (*sheet.layout.names.items(), sheet.cells.schema, sheet.separator)
            alike[kind, sheet.is_clean].append(sheet)
    origins = Origins()
    parts = [_parse(group, origins, spec, findings) for group in alike.values()]
    ordered = [sheet for group in alike.values() for sheet in group]
    origin = _joined([part.origin for part in parts])
    whole = Rows(
        _joined([part.stamps for part in parts]),
        {name: _joined([part.values[name] for part in parts]) for name in parts[0].values},
        origin,
        origins,
        _joined([part.unreadable for part in parts]),
    )
    symbols, ids = (_labels(ordered, role, origin) for role in ("symbol", "id"))
    return replace(whole, symbols=symbols, ids=ids)


def _joined(arrays: list[NDArray[T]]) -> NDArray[T]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _account_for_lines(sheets: list[Sheet], spec: DatasetSpec, findings: Findings) -> None:
    if skipped := [(sheet.name, *line) for sheet in sheets for line in sorted(sheet.skipped)]:
        name, number, text = skipped[0]
        findings.noticed(
            f"Skipped {counted(len(skipped), 'line')} of titles, headers or footers, such as "
            f"{quoted(text)} ({name}, line {number:,})."
        )
    for sheet in sheets:
        last = 0 if sheet.lines is None or len(sheet.lines) == 0 else sheet.lines[-1]
        if sheet.unfinished and sheet.torn and sheet.torn[-1] > last:
            _refuse_cut(sheet, spec)
    if torn := [(sheet.name, line) for sheet in sheets for line in sheet.torn]:
        first = "{}, line {:,}".format(*torn[0])
        what = "with too few or too many cells"
        drop_bad(len(torn), count_rows(sheets), what, first, spec, findings)


def _refuse_cut(sheet: Sheet, spec: DatasetSpec) -> None:
    if spec.bad_rows != "drop":
        error = damaged(sheet.name, "it ends in the middle of a row")
        raise InputError(f"{error} Or set dataset.bad_rows=drop to do without that row.")


def _parse(sheets: list[Sheet], origins: Origins, spec: DatasetSpec, findings: Findings) -> Rows:
    first, layout, start = sheets[0], sheets[0].layout, origins.starts[-1]
    if first.is_clean:
        for key in ("stamps", "price_scale"):
            if (value := getattr(spec, key)) not in (None, "start", 1):
                findings.noticed(f"The bars are clean already: dataset.{key}={value} is unused.")
        spec = replace(spec, stamps="start", price_scale=1)
    for sheet in sheets:
        origins.add(sheet.name, len(sheet.cells), sheet.lines)
    cells = pa.concat_tables([sheet.cells for sheet in sheets])
    ends = np.cumsum([len(sheet.cells) for sheet in sheets])

    def where(row: int) -> str:
        return origins.where(start + int(row))

    clocks = cells["time"] if "time" in cells.column_names else None
    times = TimeReader(spec.date_order, where, findings).read(cells["timestamp"], clocks)
    stamps, unsettled = to_utc(times, layout.zone, spec, where, findings)
    values = _numbers(cells, first, spec, findings)
    for name in spec.own_columns:
        # Whole prices do not show the decimal mark, so the own column is examined too.
        marked = [cells[role] for role in (*PRICES, OWN + name)]
        mark = spec.decimal or decimal_mark(
            marked, None, first.separator or ",", first.name, findings
        )
        values[name] = read_own_column(name, cells[OWN + name], mark, where)
    unreadable = _unreadable(cells, values, origins, start)
    for sheet, end in zip(sheets, ends, strict=True):
        _scale(sheet, values, slice(end - len(sheet.cells), end), spec, findings)
        if sheet.unfinished and (stamps[end - 1] == NO_TIME or _is_cut(sheet, values, end - 1)):
            _refuse_cut(sheet, spec)

    timeless = stamps == NO_TIME
    if timeless.any():
        row = int(timeless.argmax())
        written = [cells[role][row] for role in ("timestamp", "time") if role in cells.column_names]
        shown = (cell.value if pa.types.is_temporal(cell.type) else cell for cell in written)
        example = f"{quoted(' '.join(map(str, shown)))} at {where(row)}"
        fix = "Write times as 2024-01-31 09:30:00, or name their column with dataset.columns"
        drop_bad(
            int(timeless.sum()), len(cells), "without a readable time", example, spec, findings, fix
        )
    findings.dropped(int(unsettled.sum()), "in a clock change")
    rows = Rows(stamps, values, np.arange(start, start + len(cells)), origins, unreadable)
    rows = rows.take(~timeless & ~unsettled)
    if spec.stamps == "close" or (spec.stamps is None and layout.marks_close):
        rows = replace(rows, stamps=_starts(rows.stamps, findings))
    return rows


def _numbers(
    cells: pa.Table, sheet: Sheet, spec: DatasetSpec, findings: Findings
) -> dict[str, Floats]:
    volumes = [cells[role] for role in ("volume", "more_volume") if role in sheet.layout.places]
    prices = [cells[price] for price in PRICES]
    mark = spec.decimal or "point"
    if spec.decimal is None and any(map(is_text, prices + volumes)):
        volume = volumes[0] if volumes else None
        mark = decimal_mark(prices, volume, sheet.separator or ",", sheet.name, findings)
    values = {price: read_numbers(cells[price], mark, prices=True) for price in PRICES}
    if not volumes:
        findings.assumed(
            "Found no column of volume, so every bar's is taken as 0. If there is one, set "
            "dataset.columns=volume=NAME."
        )
        return values | {"volume": np.zeros(len(cells))}
    parts = [read_numbers(column, mark) for column in volumes]
    return values | {"volume": parts[0] + parts[1] if len(parts) == 2 else parts[0]}


def _unreadable(cells: pa.Table, values: dict[str, Floats], origins: Origins, start: int) -> Mask:
    unreadable = np.zeros(len(cells), bool)
    for price in PRICES:
        if is_text(cells[price]) and len(rows := np.flatnonzero(np.isnan(values[price]))):
            rows = rows[~matches(cells[price].take(rows).fill_null(""), MISSING)]
            unreadable[rows] = True
            examples = cells[price].take(rows[:1000]).to_pylist()
            origins.unreadable |= zip((start + rows).tolist(), examples, strict=False)
    return unreadable


def _scale(
    sheet: Sheet, values: dict[str, Floats], rows: slice, spec: DatasetSpec, findings: Findings
) -> None:
    scale = spec.price_scale
    if scale is None:
        some = values["close"][rows][:: len(sheet.cells) // 1000 + 1]
        some = some[np.abs(some) < NO_VALUE]
        if len(some) == 0 or np.any(some % 1):
            return
        size = np.quantile(np.abs(some), 0.75)
        if not (size >= 1e6 if sheet.fixed_point else size >= 5e8 and not np.any(some % 1000)):
            return
        if not sheet.fixed_point:
            findings.assumed(
                "Took the prices, which are huge whole numbers, for billionths. "
                "dataset.price_scale=1 leaves them as they are."
            )
        scale = 1e-9
    # Dividing by 100 gives the float that the decimal text gives; multiplying by 0.01 may not.
    divides = 1e-18 < scale < 1 and abs(round(1 / scale) * scale - 1) < 1e-12
    for price in PRICES:
        column = values[price] = np.require(values[price], requirements="W")
        known = np.where(np.abs(column[rows]) < NO_VALUE, column[rows], np.nan)
        with np.errstate(over="ignore"):
            column[rows] = known / round(1 / scale) if divides else known * scale


def _is_cut(sheet: Sheet, values: dict[str, Floats], row: int) -> bool:
    """Whether a last row that has no line end has lost part of its last cell."""
    role = sheet.last_role
    if role is None or role not in (*PRICES, "volume"):
        return False
    if role == "volume":
        return bool(sheet.cells[role][-1].as_py() == "" and values[role][row - 1] >= 0)
    return not abs(values[role][row]) >= abs(values["high"][row]) / 5


def _starts(closes: Stamps, findings: Findings) -> Stamps:
    closes = np.where(closes % SECOND >= SECOND - 10**6, -(-closes // SECOND) * SECOND, closes)
    if len(closes) and np.all(closes % MINUTE == 59 * SECOND):
        closes = closes + SECOND  # 09:30:59 closes the bar of 09:30
    step = usual_step(np.sort(closes)) or MINUTE
    findings.assumed(
        f"The stamps mark each bar's close, so they were moved back {duration(step / SECOND)} to "
        "its start. dataset.stamps=start leaves them."
    )
    return closes - step


def _tidy(symbol: str) -> str:
    return "".join(filter(str.isprintable, unicodedata.normalize("NFKC", symbol))).strip(" .")


def _labels(sheets: list[Sheet], role: str, origin: NDArray[np.int64]) -> Labels | None:
    labels = [sheet.label if role == "symbol" else None for sheet in sheets]
    if not any(labels) and not any(role in sheet.cells.column_names for sheet in sheets):
        return None
    numbers: dict[str, int] = {}
    codes = []
    for sheet, label in zip(sheets, labels, strict=True):
        if role not in sheet.cells.column_names:
            codes.append(np.full(len(sheet.cells), numbers.setdefault(label or "", len(numbers))))
            continue
        for chunk in pc.dictionary_encode(sheet.cells[role]).chunks:
            written = [*chunk.dictionary.cast(pa.string()).to_pylist(), None]
            names = [_tidy(name or "") for name in written]
            own = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int32)
            codes.append(own[np.asarray(chunk.indices.fill_null(len(names) - 1))])
    return Labels(list(numbers), np.concatenate(codes).astype(np.int32)[origin])
