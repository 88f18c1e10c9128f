"""Parses the cells of all sheets into rows of numbers."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from runner.errors import InputError
from runner.ingest.checks import drop_bad
from runner.ingest.findings import Findings
from runner.ingest.read.columnar import as_text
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
from runner.ingest.rows import Labels, Origins, Rows, Where, usual_step
from runner.market.bars import NO_VALUE, PRICES, Floats, Mask
from runner.market.clock import MINUTE, NO_TIME, SECOND, Stamps
from runner.market.spec import DatasetSpec
from runner.wording import counted, duration, quoted


def parse_rows(sheets: list[Sheet], spec: DatasetSpec, findings: Findings) -> Rows:
    """Parse the sheets in order, and drop the rows that lack a readable time or some cells."""
    _account_for_lines(sheets, spec, findings)
    # Files of one layout are parsed together, so that any of them can settle the date order.
    alike: dict[object, list[Sheet]] = defaultdict(list)
    for sheet in sheets:
        if len(sheet.cells):
            kind = (*sheet.layout.names.items(), *sheet.cells.schema.names, sheet.is_clean)
            alike[kind, sheet.separator or tuple(sheet.cells.schema.types)].append(sheet)
    origins, groups = Origins(), list(alike.values())
    tables = [_one_table([sheet.cells for sheet in group]) for group in groups]
    parts = [_parse(*each, origins, spec, findings) for each in zip(groups, tables, strict=True)]
    stamps, values, unreadable = zip(*parts, strict=True)
    joined = {name: _joined([each[name] for each in values]) for name in values[0]}
    symbols, ids = (_labels(tables, role) for role in ("symbol", "id"))
    origin = np.arange(origins.starts[-1])
    rows = Rows(_joined(stamps), joined, origin, origins, _joined(unreadable), symbols, ids)
    return rows.take(rows.stamps != NO_TIME)


def _one_table(tables: list[pa.Table]) -> pa.Table:
    """Join tables of the same roles. A column that is still text in any of them is so in all."""
    kinds = zip(*(table.schema.types for table in tables), strict=True)
    common = [each[0] if len(set(each)) == 1 else pa.string() for each in kinds]
    schema = pa.schema(zip(tables[0].schema.names, common, strict=True))
    return pa.concat_tables([t if t.schema == schema else t.cast(schema) for t in tables])


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _account_for_lines(sheets: list[Sheet], spec: DatasetSpec, findings: Findings) -> None:
    if skipped := [(sheet.name, *line) for sheet in sheets for line in sheet.skipped]:
        name, number, text = skipped[0]
        findings.noticed(
            f"Skipped {counted(len(skipped), 'line')} of titles, headers or footers, such as "
            f"{quoted(text)} ({name}, line {number:,})."
        )
    for sheet in sheets:
        if sheet.unfinished in sheet.torn:
            _refuse_cut(sheet, spec)
    if torn := [f"{sheet.name}, line {line:,}" for sheet in sheets for line in sheet.torn]:
        what, among = "with too few or too many cells", sum(sheet.rows for sheet in sheets)
        drop_bad(len(torn), among, what, torn[0], "Mend the file", spec, findings)


def _refuse_cut(sheet: Sheet, spec: DatasetSpec) -> None:
    if spec.bad_rows != "drop":
        error = damaged(sheet.name, "it ends in the middle of a row")
        raise InputError(f"{error} Or set dataset.bad_rows=drop to do without that row.")


def _parse(
    sheets: list[Sheet], cells: pa.Table, origins: Origins, spec: DatasetSpec, findings: Findings
) -> tuple[Stamps, dict[str, Floats], Mask]:
    """Parse the `cells` of like sheets into stamps, values and a mask of unreadable prices."""
    first, layout, start = sheets[0], sheets[0].layout, origins.starts[-1]
    if first.is_clean:
        for key in ("stamps", "price_scale"):
            if (value := getattr(spec, key)) not in (None, "start", 1):
                findings.noticed(f"The bars are clean already: dataset.{key}={value} is unused.")
        spec = replace(spec, stamps="start", price_scale=1)
    for sheet in sheets:
        origins.add(sheet.name, sheet.cells)

    def where(row: int) -> str:
        return origins.where(start + int(row))

    written = [cells[role] for role in ("timestamp", "time") if first.has(role)]
    reader = TimeReader(spec, where, findings)
    stamps, unsettled = to_utc(reader.read(*written), layout.zone, reader)
    values = _numbers(cells, first, spec, where, findings)
    unreadable = np.zeros(len(cells), bool)
    for price in PRICES:
        if is_text(cells[price]) and (absent := np.isnan(values[price])).any():
            rows = np.flatnonzero(absent & ~matches(cells[price].fill_null(""), MISSING))
            unreadable[rows] = True
            origins.unreadable |= {start + n: str(cells[price][n]) for n in rows[:1000].tolist()}
    end = 0
    for sheet in sheets:
        _scale(sheet, values, slice(end, end := end + len(sheet.cells)), spec, findings)
        if sheet.unfinished and (stamps[end - 1] == NO_TIME or _is_cut(sheet, values, end - 1)):
            _refuse_cut(sheet, spec)

    if len(timeless := np.flatnonzero(stamps == NO_TIME)):
        shown = " ".join(as_text(column[timeless[0] :][:1])[0] for column in written)
        example = f"{quoted(shown)} at {where(timeless[0])}"
        fix = "Write times as 2024-01-31 09:30:00, or name their column with dataset.columns"
        drop_bad(len(timeless), len(cells), "without a readable time", example, fix, spec, findings)
    if unsettled.any():
        findings.dropped(int(unsettled.sum()), "in a clock change")
        stamps = np.where(unsettled, NO_TIME, stamps)
    if spec.stamps == "close" or (spec.stamps is None and layout.marks_close):
        stamps, known = stamps.copy(), stamps != NO_TIME
        stamps[known] = _starts(stamps[known], findings)
    return stamps, values, unreadable


def _numbers(
    cells: pa.Table, sheet: Sheet, spec: DatasetSpec, where: Where, findings: Findings
) -> dict[str, Floats]:
    def find_mark(roles: Sequence[str], hints: Sequence[str]) -> str:
        columns = cells.select(roles), cells.select(hints)
        return spec.decimal or decimal_mark(*columns, sheet.separator or ",", sheet.name, findings)

    volumes = [role for role in ("volume", "more_volume") if sheet.has(role)]
    mark = find_mark(PRICES, volumes[:1])
    values = {price: read_numbers(cells[price], mark, prices=True) for price in PRICES}
    parts = [read_numbers(cells[role], mark) for role in volumes]
    values["volume"] = reduce(np.add, parts or [np.zeros(len(cells))])
    if not volumes:
        findings.assumed(
            "Found no column of volume, so every bar's is taken as 0. If there is one, set "
            "dataset.columns=volume=NAME."
        )
    for name in spec.own_columns:
        # Whole prices do not show the decimal mark, so the own column is examined too.
        mark = find_mark([*PRICES, OWN + name], [])
        values[name] = read_own_column(name, cells[OWN + name], mark, where)
    return values


def _scale(
    sheet: Sheet, values: dict[str, Floats], rows: slice, spec: DatasetSpec, findings: Findings
) -> None:
    scale, fixed_point = spec.price_scale, sheet.layout.fixed_point
    if scale is None:
        some = values["close"][rows][:: len(sheet.cells) // 1000 + 1]
        some = some[np.abs(some) < NO_VALUE]
        if len(some) == 0 or np.any(some % 1):
            return
        size = np.quantile(np.abs(some), 0.75)
        if not (size >= 1e6 if fixed_point else size >= 5e8 and not np.any(some % 1000)):
            return
        if not fixed_point:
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
    role = sheet.layout.last_role
    if role == "volume":
        return bool(sheet.cells[role][-1].as_py() == "" and values[role][row - 1] >= 0)
    return role in PRICES and not abs(values[role][row]) >= abs(values["high"][row]) / 5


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


def _labels(tables: list[pa.Table], role: str) -> Labels | None:
    if not any(role in table.column_names for table in tables):
        return None
    numbers: dict[str, int] = {}
    codes = []
    for table in tables:
        cells = table[role] if role in table.column_names else pa.chunked_array([[""] * len(table)])
        cells = pc.dictionary_encode(cells).combine_chunks()
        names = [_tidy(name or "") for name in cells.dictionary.cast(pa.string()).to_pylist()]
        own = [numbers.setdefault(name, len(numbers)) for name in (*names, "")]
        codes.append(np.array(own, np.int32)[np.asarray(cells.indices.fill_null(len(names)))])
    return Labels(list(numbers), _joined(codes))
