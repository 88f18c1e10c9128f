"""Reads and cleans the bars that a `dataset` config names."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from runner.ingest.checks import check_filled, check_rows, check_series
from runner.ingest.findings import Finding, Findings
from runner.ingest.hours import check_gaps, check_hours
from runner.ingest.jumps import check_spikes, configured_rolls, warn_of_breaks, with_likely_rolls
from runner.ingest.leaks import check_for_leaks
from runner.ingest.period import resampled, within_period
from runner.ingest.products import choose_product, follow_front_month, tell_contracts
from runner.ingest.read.files import read_sheets
from runner.ingest.read.parse import parse_rows
from runner.ingest.read.zones import NO_ZONE
from runner.ingest.rows import Origins, Rows, usual_step
from runner.ingest.symbols import root_in_name, wanted_root
from runner.ingest.terms import contract_terms
from runner.market.bars import SCHEMA, Bars
from runner.market.clock import MINUTE, SECOND
from runner.market.sample import SYNTHETIC, TERMS, generate_bars
from runner.market.spec import DatasetSpec, known_product


@dataclass(frozen=True)
class FileRead:
    name: str
    format: str
    rows: int
    columns: dict[str, str]  # the file's name for each column that was used
    ignored: tuple[str, ...]  # its other columns


@dataclass(frozen=True)
class Reading:
    """The bars, and how they came about."""

    bars: Bars
    files: tuple[FileRead, ...]
    findings: tuple[Finding, ...]


def load_bars(spec: DatasetSpec, *, check_leaks: bool = True) -> Bars:
    """The clean bars that a `dataset` config names."""
    return read_dataset(spec, check_leaks=check_leaks).bars


def read_dataset(
    spec: DatasetSpec, *, for_trading: bool = True, check_leaks: bool = True
) -> Reading:
    """Read and clean the bars. Without `for_trading`, assumed contract terms get no warning."""
    findings = Findings()
    if spec.name == "sample":
        return _sample(spec, findings)
    sheets = read_sheets(spec, findings)
    files = [FileRead(s.name, s.format, s.rows, s.layout.names, s.layout.ignored) for s in sheets]
    synthetic = any(sheet.facts.get("synthetic") for sheet in sheets)
    if synthetic:
        findings.noticed(SYNTHETIC)
    saved_rolls = [roll for sheet in sheets for roll in sheet.facts.get("rolls", ())]
    saved_rolls = [] if "none" in spec.rolls else saved_rolls
    lengths = {sheet.interval_s or 0 for sheet in sheets}
    stated_step = int(lengths.pop() * SECOND) if len(lengths) == 1 else 0
    # The bars of one earlier reading carry all their rolls. A roll may lie between two readings.
    clean = all(sheet.is_clean and sheet.facts == sheets[0].facts for sheet in sheets)
    if clean and spec.symbol:  # its contract or id has been chosen already
        spec = replace(spec, symbol=None if spec.symbol.isdigit() else wanted_root(spec))
    in_names = {sheet.facts.get("instrument") or root_in_name(sheet.name) for sheet in sheets}
    rows = parse_rows(sheets, spec, findings)
    del sheets  # their cells take as much memory as the rows, or more
    pa.default_memory_pool().release_unused()

    rows, root = choose_product(rows, spec, findings)
    rows, by_expiry = tell_contracts(rows, spec, findings)
    rows = check_rows(rows, spec, findings)
    rows = follow_front_month(rows, by_expiry, findings)
    rows = check_series(rows, clean, spec, findings)

    step = stated_step or usual_step(rows.stamps)
    if step is None:
        findings.assumed("There is only one bar, so its length was taken as a minute.")
        step = MINUTE
    rolls = saved_rolls + configured_rolls(rows, step, spec, findings)
    if clean:  # resampling has moved a configured roll back to the start of its bar
        rolls = saved_rolls + [roll for roll in rolls if roll - step not in saved_rolls]
    if rows.contract is not None:
        rolls += rows.stamps[1:][np.diff(rows.contract) != 0].tolist()
    rows = check_spikes(within_period(rows, spec, findings), spec, findings)
    rolls = _on_bars(rolls, rows)

    if spec.hours is None and known_product(root).get("exchange_zone") == spec.exchange_zone:
        spec = replace(spec, hours=known_product(root)["hours"])
    if rows.contract is None and not synthetic:
        rolls = with_likely_rolls(rows, step, rolls, spec, clean, findings)
    warn_of_breaks(rows, rolls, findings)
    zoneless = any(finding.text == NO_ZONE for finding in findings.entries)
    check_hours(rows.stamps, step, spec, zoneless, findings)
    check_gaps(rows.stamps, step, spec, findings)
    if synthetic and root is None:
        spec, root = _on_sample_terms(spec), "sample"
    # A file's name never sets the terms, since the same bars must be the same run under any name.
    named = in_names.pop() if root is None and len(in_names) == 1 else None
    if named and for_trading and known_product(named) and spec.point_value is None:
        findings.noticed(f"The name says {named}. For its terms, add dataset={named.lower()}.")
    terms = contract_terms(rows, root, spec, findings if for_trading else Findings())
    check_filled(rows, spec, findings)
    if for_trading and check_leaks:  # never on live bars, which must not be refused by chance
        check_for_leaks(rows, rolls, spec, findings)
    rows, step, rolls = resampled(rows, step, rolls, spec, findings)
    bars = Bars(_table(rows), step / SECOND, terms, root, tuple(rolls), synthetic=synthetic)
    if named and not for_trading:  # so that a model of another product refuses them
        bars = replace(bars, instrument=named, instrument_from_name=True)
    return _reading(replace(bars, rows=sum(file.rows for file in files)), files, findings)


def _sample(spec: DatasetSpec, findings: Findings) -> Reading:
    bars, spec = generate_bars(), _on_sample_terms(spec)
    findings.noticed(SYNTHETIC)
    values = {name: bars.column(name) for name in SCHEMA.names[1:]}
    rows = Rows(bars.stamps(), values, np.arange(len(bars)), Origins(), np.zeros(len(bars), bool))
    rows, step, _ = resampled(within_period(rows, spec, findings), MINUTE, [], spec, findings)
    terms = contract_terms(rows, None, spec, findings)
    bars = replace(bars, table=_table(rows), interval_s=step / SECOND, terms=terms)
    return _reading(bars, [], findings)


def _on_sample_terms(spec: DatasetSpec) -> DatasetSpec:
    return replace(
        spec,
        tick_size=spec.tick_size or TERMS.tick_size,
        point_value=spec.point_value or TERMS.point_value,
        fee_usd=TERMS.fee_usd if spec.fee_usd is None else spec.fee_usd,
    )


def _on_bars(rolls: list[int], rows: Rows) -> list[int]:
    """Move each roll to the first remaining bar of its new contract."""
    places = np.unique(np.searchsorted(rows.stamps, np.array(rolls, np.int64)))
    return [int(rows.stamps[place]) for place in places if 0 < place < len(rows)]


def _table(rows: Rows) -> pa.Table:
    names = dict.fromkeys([*SCHEMA.names[1:], *rows.values])
    stamps = pa.array(rows.stamps, SCHEMA[0].type)
    return pa.table({"timestamp": stamps} | {name: rows.values[name] for name in names})


def _reading(bars: Bars, files: list[FileRead], findings: Findings) -> Reading:
    texts = tuple(finding.text for finding in findings.entries if finding.kind != "chosen")
    return Reading(replace(bars, warnings=texts), tuple(files), tuple(findings.entries))
