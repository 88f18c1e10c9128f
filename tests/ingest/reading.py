"""Reading a saved file back, in a form to compare."""

from runner.ingest.load import read_dataset
from runner.market.spec import DatasetSpec
from tests.ingest.exports import HEADER


def read(path, **keys):
    """The bars at a path. Every test thereby checks that each missing row is accounted for."""
    reading = read_dataset(DatasetSpec(path=str(path), **keys))
    dropped = sum(finding.rows for finding in reading.findings if finding.kind == "dropped")
    assert reading.bars.rows - dropped == len(reading.bars)
    return reading.bars


def values(bars, volume=True):
    """Read bars or made-up ones, in one form."""
    if isinstance(bars, list):
        return [(b.s * 10**9, b.o, b.h, b.lo, b.c, b.v * volume) for b in bars]
    columns = [bars.column(name).tolist() for name in HEADER.split(",")[1:]]
    return list(zip(bars.stamps().tolist(), *columns, strict=True))


def said(bars):
    return "\n".join(bars.warnings)
