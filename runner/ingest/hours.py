"""Reports gaps within the trading hours, and bars outside them."""

from dataclasses import dataclass
from datetime import tzinfo
from zoneinfo import ZoneInfo

import numpy as np

from runner.ingest.findings import Findings
from runner.market.bars import Mask, iso
from runner.market.clock import DAY, HOUR, MINUTE, SECOND, Stamps, from_wall, to_wall
from runner.market.spec import DatasetSpec, span_s
from runner.wording import counted, duration

_WEEK = 7 * DAY
_TRIED = 20_000  # bars on which other zones are tried: a wrong one shows in any few weeks
_MONDAY = 4 * DAY  # the first after 1970 began
_USUAL_ZONES = ["America/Chicago", "America/New_York", "America/Los_Angeles", "America/Denver"]
_USUAL_ZONES += ["Europe/London", "Europe/Berlin", "Europe/Athens", "Asia/Singapore", "Asia/Tokyo"]


@dataclass(frozen=True)
class Session:
    """Five sessions a week. One that spans midnight begins on the evening before its weekday."""

    zone: tzinfo
    opens: int  # after its weekday's midnight, so below 0 for an evening
    length: int

    @classmethod
    def of(cls, spec: DatasetSpec) -> "Session | None":
        if spec.hours is None:
            return None
        opens, length = (seconds * SECOND for seconds in span_s(spec.hours))
        overnight = DAY if opens and opens + length >= DAY else 0
        return cls(ZoneInfo(spec.exchange_zone), opens - overnight, length)

    def since_open(self, stamps: Stamps) -> Stamps:
        return (to_wall(stamps, self.zone) - self.opens) % DAY

    def elapsed(self, stamps: Stamps) -> Stamps:
        """Trading time up to each stamp, from a fixed moment."""
        weeks, within = np.divmod(to_wall(stamps, self.zone) - self.opens - _MONDAY, _WEEK)
        days, today = np.divmod(np.minimum(within, 5 * DAY), DAY)
        return np.asarray((5 * weeks + days) * self.length + np.minimum(today, self.length))

    def closed(self, stamps: Stamps, step: int) -> Mask:
        """Bars of which no part is in a session."""
        return np.equal(self.elapsed(stamps + step), self.elapsed(stamps))


def check_hours(
    stamps: Stamps, step: int, spec: DatasetSpec, zoneless: bool, findings: Findings
) -> None:
    """Report bars outside the exchange's session, which often means a wrong time zone."""
    session = Session.of(spec)
    if session is None or step > HOUR:
        return
    closed = session.closed(stamps, step)
    if not closed.any():
        return
    some = stamps[max(0, int(closed.argmax()) - _TRIED // 2) :][:_TRIED]
    outside = int(session.closed(some, step).sum())
    hint = "Check dataset.timezone and dataset.stamps."
    if spec.stamps is None and not session.closed(some - step, step).any():
        hint = "They would all fit if the stamps marked each bar's close: dataset.stamps=close."
    elif zoneless:
        for name in _USUAL_ZONES:
            moved = from_wall(some, ZoneInfo(name))[0]
            still_outside = min(session.closed(moved - shift, step).sum() for shift in (0, step))
            if still_outside <= outside // 20:
                hint = f"They would fit with dataset.timezone={name}."
                break
    findings.noticed(
        f"Kept {counted(int(closed.sum()), 'bar')} outside the trading hours ({spec.hours} in "
        f"{spec.exchange_zone}), the first at {iso(stamps[closed.argmax()])}. {hint}"
    )


def check_gaps(stamps: Stamps, step: int, spec: DatasetSpec, findings: Findings) -> None:
    """Report missing stretches and uneven spacing."""
    steps = np.diff(stamps)
    rows = np.flatnonzero(steps != step)
    if step < DAY and np.count_nonzero((steps[rows] + SECOND) % step > 2 * SECOND) > len(steps) / 2:
        findings.noticed(
            "The stamps are not evenly spaced, as those of tick or range bars are not."
        )
        return
    rows = rows[steps[rows] >= step * 3 // 2]
    begin, end = stamps[rows] + step, stamps[rows + 1]
    session = Session.of(spec)
    if step >= DAY:
        missing = np.where(end - begin > max(4 * DAY, step), end - begin, 0)
    elif session:
        missing = session.elapsed(end) - session.elapsed(begin)
    else:
        missing = np.where(_usual_breaks(begin, end, ZoneInfo(spec.exchange_zone)), 0, end - begin)
    if (gaps := missing >= step).any():
        longest = int(missing.argmax())
        bars = counted(int((missing // step).sum()), "bar")
        findings.noticed(
            f"Found {counted(int(gaps.sum()), 'gap')} with {bars} "
            f"missing{' in trading hours' if session else ''}, left unfilled; the longest is "
            f"{duration(missing[longest] / SECOND)} from {iso(begin[longest])}. Holidays and "
            "minutes with no trade make gaps too."
        )


def _usual_breaks(begin: Stamps, end: Stamps, zone: tzinfo) -> Mask:
    """Mark the gaps that look like weekends or daily breaks, when the hours are unknown."""
    length = end - begin
    weekend = (length < 3 * DAY) & (
        (begin - _MONDAY - 5 * DAY - 12 * HOUR) % _WEEK + length >= _WEEK
    )
    usual: Mask = weekend & (length > DAY)
    pause = (length >= 15 * MINUTE) & (length < DAY)
    for clock in (end, to_wall(end, zone)):
        pauses = np.array([length // (10 * MINUTE), clock % DAY // HOUR])
        _, kind, counts = np.unique(pauses, axis=1, return_inverse=True, return_counts=True)
        usual |= pause & (counts[kind] > 1)
    return usual
