"""Converts local times to UTC, across changes of daylight saving time."""

from datetime import UTC, tzinfo

import numpy as np

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.read.spelling import zone_in
from runner.ingest.read.times import TimeReader, Times
from runner.market.bars import Mask, iso
from runner.market.clock import DAY, NO_TIME, Stamps, from_wall
from runner.market.spec import DatasetSpec, zone_named
from runner.wording import counted, quoted

NO_ZONE = (
    "The stamps carry no time zone, so they were read as UTC. If they are local times, set "
    "dataset.timezone, as in dataset.timezone=America/New_York."
)
_NO_SUMMER_TIME = {"EST": "America/New_York", "MST": "America/Denver"}


def to_utc(times: Times, heading: str | None, reader: TimeReader) -> tuple[Stamps, Mask]:
    """Return the stamps in UTC, and a mask of those that `dataset.clock_change=drop` drops.

    `heading` is the zone that the column's name gives, if any.
    """
    spec, where, findings = reader.spec, reader.where, reader.findings
    unsettled = np.zeros(len(times.wall), bool)
    if spec.timezone not in (None, "UTC") and all(zone_in(text) for text in times.zones):
        findings.noticed(
            f"The stamps carry their zone: dataset.timezone={spec.timezone} is unused."
        )
    if times.zones == ["Z"]:
        return times.wall, unsettled
    stamps, known = times.wall.copy(), times.wall != NO_TIME
    if len(times.zones) > 50:
        raise InputError(f"The stamps from {where(0)} on end in text that is no time zone.")
    for number, text in enumerate(times.zones):
        rows = np.flatnonzero(known if times.zone is None else known & (times.zone == number))
        if len(rows) == 0:
            continue
        zone = zone_in(text)
        if zone is None and text and len(rows) < len(stamps) / 20:
            stamps[rows] = NO_TIME  # a few damaged cells
            continue
        if zone is None and spec.timezone is None and (text or len(rows) < known.sum() * 0.95):
            fault = f"ends in {quoted(text)}, which names no one zone" if text else "lacks a zone"
            raise InputError(
                f"The stamp at {where(rows[0])} {fault}.\n"
                "Set dataset.timezone for such stamps, as in dataset.timezone=Asia/Kolkata."
            )
        zone = zone or _fallback(heading, spec, findings)
        before, after = _readings(times.wall[rows], zone)
        stamps[rows] = (np.maximum if spec.clock_change == "later" else np.minimum)(before, after)
        if len(doubtful := rows[before != after]) == 0:
            continue
        if spec.clock_change is None:
            twice = bool((before < after)[before != after][0])
            raise _ambiguous(times.wall[doubtful[0]], where(doubtful[0]), zone, twice)
        unsettled[doubtful] = spec.clock_change == "drop"
        if spec.clock_change != "drop":
            count = counted(len(doubtful), "stamp")
            findings.assumed(f"Took the {spec.clock_change} reading of {count} in a clock change.")
    return stamps, unsettled


def _fallback(heading: str | None, spec: DatasetSpec, findings: Findings) -> tzinfo:
    if spec.timezone in _NO_SUMMER_TIME:
        findings.noticed(
            f"dataset.timezone={spec.timezone} has no summer time. If the stamps follow the clock "
            f"on the wall, set dataset.timezone={_NO_SUMMER_TIME[spec.timezone]}."
        )
    if spec.timezone is None and heading is None:
        findings.assumed(NO_ZONE)
    elif spec.timezone is None and heading != "UTC":
        findings.assumed(
            f"Read the stamps as {heading} time, going by their heading. dataset.timezone "
            "overrides that."
        )
    return zone_named(spec.timezone or heading or "UTC") or UTC


def _readings(wall: Stamps, zone: tzinfo) -> tuple[Stamps, Stamps]:
    """Convert to UTC as `from_wall` does, but let the rows' order settle a repeated hour."""
    before, after = from_wall(wall, zone)
    twice = np.flatnonzero(before < after)
    newest_first = wall[0] > wall[-1]
    for day in np.unique(wall[twice] // DAY):
        rows = twice[wall[twice] // DAY == day][:: -1 if newest_first else 1]
        steps = np.diff(wall[rows])
        # Hourly bars repeat a stamp and never step back.
        back = np.flatnonzero(steps <= 0 if len(rows) == 2 else steps < 0)
        if len(back) == 1:
            first, second = np.split(rows, back + 1)
            after[first], before[second] = before[first], after[second]
    return before, after


def _ambiguous(wall: int, place: str, zone: tzinfo, twice: bool) -> InputError:
    time = f"{iso(wall).rstrip('Z').replace('T', ' ')} ({place})"
    fix = "dataset.clock_change to earlier, later or drop."
    if twice:
        fault = "as the clocks went back, and the order of the rows does not show which is meant"
        return InputError(f"{time} came twice in {zone}, {fault}.\nSet {fix}")
    fix = f"Check dataset.timezone; if it is right, set {fix}"
    return InputError(f"{time} never came in {zone}, as the clocks went forward.\n{fix}")
