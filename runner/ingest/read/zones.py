"""Converts local times to UTC, across changes of daylight saving time."""

from collections.abc import Callable
from datetime import UTC, tzinfo

import numpy as np

from runner.errors import InputError
from runner.ingest.findings import Findings
from runner.ingest.read.spelling import zone_in
from runner.ingest.read.times import Times
from runner.market.bars import Mask, iso
from runner.market.clock import DAY, NO_TIME, Stamps, from_wall
from runner.market.spec import DatasetSpec, zone_named
from runner.wording import counted, quoted

NO_ZONE = (
    "The stamps carry no time zone, so they were read as UTC. If they are local times, set "
    "dataset.timezone, as in dataset.timezone=America/New_York."
)
_NO_SUMMER_TIME = {"EST": "America/New_York", "MST": "America/Denver"}


def to_utc(
    times: Times,
    heading: str | None,
    spec: DatasetSpec,
    where: Callable[[int], str],
    findings: Findings,
) -> tuple[Stamps, Mask]:
    """Return the stamps in UTC, and a mask of those that `dataset.clock_change=drop` drops.

    `heading` is the zone that the column's name gives, if any.
    """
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
        stamps[rows], doubtful = _settle(times.wall[rows], zone)
        if doubtful.any():
            rows = rows[doubtful]
            stamps[rows] = _choose(times.wall[rows], zone, spec, where(rows[0]), findings)
            unsettled[rows] = spec.clock_change == "drop"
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


def _settle(wall: Stamps, zone: tzinfo) -> tuple[Stamps, Mask]:
    """Convert to UTC, and mark the ambiguous times. The rows' order may settle a repeated hour."""
    before, after = from_wall(wall, zone)
    doubtful = before != after
    twice = np.flatnonzero(before < after)
    newest_first = wall[0] > wall[-1]
    for day in np.unique(wall[twice] // DAY):
        rows = twice[wall[twice] // DAY == day][:: -1 if newest_first else 1]
        steps = np.diff(wall[rows])
        # Hourly bars repeat a stamp and never step back.
        back = np.flatnonzero(steps <= 0 if len(rows) == 2 else steps < 0)
        if len(back) == 1:
            second = rows[back[0] + 1 :]
            before[second] = after[second]
            doubtful[rows] = False
    return before, doubtful


def _choose(
    wall: Stamps, zone: tzinfo, spec: DatasetSpec, place: str, findings: Findings
) -> Stamps:
    before, after = from_wall(wall, zone)
    if spec.clock_change is None:
        time = iso(wall[0]).rstrip("Z").replace("T", " ")
        if before[0] < after[0]:
            raise InputError(
                f"{time} ({place}) came twice in {zone}, as the clocks went back, and the order of "
                "the rows does not show which is meant.\n"
                "Set dataset.clock_change to earlier, later or drop."
            )
        raise InputError(
            f"{time} ({place}) never came in {zone}, as the clocks went forward.\nCheck "
            "dataset.timezone; if it is right, set dataset.clock_change to earlier, later or drop."
        )
    if spec.clock_change != "drop":
        findings.assumed(
            f"Took the {spec.clock_change} reading of {counted(len(wall), 'stamp')} in a "
            "clock change."
        )
    return np.maximum(before, after) if spec.clock_change == "later" else np.minimum(before, after)
