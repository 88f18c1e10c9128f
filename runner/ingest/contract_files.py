"""Files that are named by a year and a month: one contract each, or one month of a series."""

import re
from dataclasses import replace
from itertools import pairwise

import numpy as np

from runner.ingest.findings import Findings
from runner.ingest.rows import Rows
from runner.ingest.symbols import month_number
from runner.market.clock import DAY
from runner.market.spec import DatasetSpec
from runner.wording import listed

_NAMED = "JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC"
_SPELLINGS = (
    r"(?<!\d)(?P<year>(20)?\d\d)[-_.]?(?P<month>0[1-9]|1[0-2])(?!\d)",  # 202503, rb2505
    r"(?<!\d)(?P<month>0[1-9]|1[0-2])[-_.]?(?P<year>(20)?\d\d)(?!\d)",  # 03-2025
    r"(?<!\d)(?P<year>(20)?\d\d)(?P<month>[FGHJKMNQUVXZ])(?![A-Z0-9])",  # 2025H
    rf"(?P<month>{_NAMED})[-_ ]?(?P<year>(20)?\d\d)(?!\d)",  # MAR25
)
_LATE = 45 * DAY  # after its month begins, when a contract has expired
_EARLY = 20 * DAY


def contracts_by_month(rows: Rows, spec: DatasetSpec, findings: Findings) -> Rows | None:
    """The rows with their contracts, if the files cannot be parts of one series.

    Parts agree where they overlap, and each reaches the month in its name.
    """
    names = rows.origins.files
    if len(names) < 2 or spec.conflicts != "refuse":
        return None
    file = rows.origins.file_of(rows.origin)
    for months in filter(None, (_months(names, spelling) for spelling in _SPELLINGS)):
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
