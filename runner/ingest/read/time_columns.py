"""Which column holds each bar's time, or which two hold its date and its clock."""

import re

from runner.ingest.read.columns import PLACE_THEM, Places, Sample
from runner.ingest.read.headings import heading, zone_of
from runner.ingest.read.partitions import folder_date
from runner.ingest.read.spelling import Shape

_OTHER_TIMES = {"expiry", "expiration", "recv", "out", "created", "updated", "download", "export"}
_CLOSING = {"close", "closing", "end", "ending"}


def find_times(sample: Sample, places: Places) -> Places:
    """Find the column of stamps, or the columns of the date and the time of day.

    A file that has no dates may have them in its folders, and then needs only the time of day.
    """
    if "timestamp" in places:
        return {}
    free = sample.free(places)
    named = [n for n in sample.named("time") if n in free]
    named = [n for n in named if not _OTHER_TIMES & set(sample.headings[n].rest)]
    unnamed = [n for n in free if sample.headings[n].role in (None, "close")]
    if folder_date(sample.file):
        # Among the unnamed columns, a count such as 45000 is neither a date nor a clock.
        written = r"\d[-/:]\d|^(19|20)\d{6}$|^\d{10,}$"
        timed = named + [n for n in unnamed if re.search(written, sample.columns[n][0])]
        if not any(sample.shape(n) in ("stamp", "date") for n in timed):
            return dict(zip(["time"], (n for n in timed if sample.is_clock(n)), strict=False))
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
    raise sample.error("has no column of dates", PLACE_THEM)


def _best_times(
    sample: Sample, shapes: dict[int, Shape | None], named: list[int], places: Places
) -> Places:
    def closing(n: int) -> bool:
        return marks_close(sample.names[n])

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
        starts_apart = "clock" in shapes.values() and not all(map(closing, dates))
        if not (closing(best) and starts_apart):
            return {"timestamp": best}
    if not dates:
        return {}
    day = min(dates, key=lambda n: (closing(n), n not in named, short(n), not is_day(n)))
    clocks = [n for n in named if n != day and sample.is_clock(n)]
    repeats = len(set(sample.columns[day])) < len(sample.columns[day])
    for n in (day + 1, day - 1):  # an unnamed clock stands beside its date
        if n in sample.free(places) and sample.headings[n].role is None and sample.is_clock(n):
            written = ":" in sample.columns[n][0]
            if written or (repeats and n > day and len(set(sample.columns[n])) > 1):
                clocks.append(n)
    return {"timestamp": day} | ({"time": min(clocks, key=closing)} if clocks else {})


def marks_close(name: str) -> bool:
    """Whether a column's name says that its stamps are the ends of bars."""
    return bool(_CLOSING & set(heading(name).rest))
