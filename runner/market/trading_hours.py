"""When a model may hold a position. The clock alone decides, so a live program gets the same."""

from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
from dateutil.easter import easter
from numpy.typing import NDArray

from runner.errors import InputError, require
from runner.market.bars import Bars, Mask
from runner.market.clock import DAY_S, SECOND, Stamps, epoch_day, to_wall
from runner.market.spec import TradingSpec, known_product, span_s

FIRST_DAY = 10_957  # of the calendar of early closes: 1 January 2000, in days since 1970
_YEARS = range(2000, 2060)
_CME_ZONE, _GENERATED_SESSION = "America/Chicago", "17:00-16:00"
# The bar that decides, the bar that is held, and the bar at whose open the position can be closed.
_BARS_OF_A_TRADE = 3
_MARGIN_S = 300  # before a close, since a thin market does not trade in every last minute
_SHORTEST_BREAK_S = 3600
_REGULAR = 0.1  # the share of days on which a pause recurs, for it to be part of the timetable


@dataclass(frozen=True)
class Window:
    """A daily span in which rows may take a position, in seconds on the exchange's clock."""

    opens: int
    latest: int  # seconds from `opens` to the last row that may take a position

    def holds(self, wall_s: Stamps) -> Mask:
        return (wall_s - self.opens) % DAY_S <= self.latest


@dataclass(frozen=True)
class TradingHours:
    """The `trading` keys as a bundle keeps them. Both spans are in the exchange's zone."""

    hours: str | None = None  # it is flat outside these
    session: str | None = None  # the exchange's own hours, if it is flat over their breaks

    def __bool__(self) -> bool:
        return bool(self.hours or self.session)

    @classmethod
    def of(cls, spec: TradingSpec, session: str | None) -> "TradingHours":
        """Combine the `trading` keys with the exchange's session, which `session_of` gives."""
        if spec == TradingSpec():
            return cls()
        if (session := session or spec.hours) is None:
            raise InputError(
                "trading.flat_at_close needs to know when the exchange closes. Give its session "
                "in dataset.exchange_zone's time, as in dataset.hours=17:00-16:00."
            )
        # Hours that leave out the daily break must hold over an early close as well.
        over_breaks = spec.hours and not spec.flat_at_close and _spans_break(spec.hours, session)
        return cls(spec.hours, None if over_breaks else session)

    def require_fit(self, bars: Bars) -> None:
        """Refuse hours that leave no time to trade, or that miss a regular close of these bars."""
        if not self:
            return
        zone, key = bars.terms.exchange_zone, "hours" if self.hours else "flat_at_close"
        tradable = self.tradable(bars.stamps(), bars.interval_s, zone)
        rule = f"such that {_BARS_OF_A_TRADE} of these bars fit into a day's trading, in {zone}"
        require(bool(tradable.any()), f"trading.{key}", self.hours or "true", rule)
        # The backtest would close these positions in hindsight, and a live model would keep them.
        after = 2 + np.flatnonzero(self.follows_break(bars)[2:] & tradable[:-2])
        wall_s = to_wall(bars.stamps(), ZoneInfo(zone)) // SECOND
        pauses = np.column_stack([wall_s[after], wall_s[after - 1] + round(bars.interval_s)])
        kinds, counts = np.unique(pauses % DAY_S // 60, axis=0, return_counts=True)
        if counts.max(initial=0) >= max(2, _REGULAR * len(np.unique(wall_s // DAY_S))):
            opens, closes = (f"{m // 60:02d}:{m % 60:02d}" for m in kinds[counts.argmax()])
            raise InputError(
                f"On {counts.max()} days these bars stop at {closes} in {zone}, while the session "
                f"of {self.session} is open, so a position would be held over that break. Add "
                f"dataset.hours={opens}-{closes}, or end trading.hours by {closes}."
            )

    def windows(self, interval_s: float) -> list[Window]:
        needs = ((self.hours, _trade_s(interval_s)), (self.session, closing_s(interval_s)))
        spans = ((span_s(text), need) for text, need in needs if text)
        return [Window(opens, length - need) for (opens, length), need in spans]

    def reopens_after_holidays(self, zone: str) -> int | None:
        """The time of day up to which an early close lasts; None if we know of no such closes."""
        if self.session is None or zone != _CME_ZONE:
            return None
        return DAY_S + day_begins_s(self.session)

    def tradable(self, stamps: Stamps, interval_s: float, zone: str) -> Mask:
        """The rows at whose close a position other than flat may be chosen."""
        allowed = np.ones(len(stamps), bool)
        if not self:
            return allowed
        wall_s = to_wall(stamps, ZoneInfo(zone)) // SECOND
        for window in self.windows(interval_s):
            allowed &= window.holds(wall_s)
        if (reopens := self.reopens_after_holidays(zone)) is not None:
            days, time = np.divmod(wall_s, DAY_S)
            closes = early_closes().take(days - FIRST_DAY, mode="clip")
            allowed &= (time + closing_s(interval_s) <= closes) | (time >= reopens)
        return allowed

    def follows_break(self, bars: Bars) -> Mask:
        """The bars before which the backtest closes a position that the clock has left open.

        That happens at a halt, or at an early close that is in no calendar of ours.
        """
        if self.session is None:
            return np.zeros(len(bars), bool)
        stamps = bars.stamps()
        wall_s = to_wall(stamps, ZoneInfo(bars.terms.exchange_zone)) // SECOND
        sessions = (wall_s - span_s(self.session)[0]) // DAY_S
        paused = np.diff(stamps) / SECOND - bars.interval_s >= _SHORTEST_BREAK_S
        return np.append(False, paused | (np.diff(sessions) != 0))


ALWAYS = TradingHours()


def session_of(hours: str | None, instrument: str | None, synthetic: bool) -> str | None:
    """The exchange's hours: `dataset.hours`, or else those of a known product."""
    return hours or (_GENERATED_SESSION if synthetic else known_product(instrument).get("hours"))


def day_begins_s(session: str | None) -> int:
    """When a trading day begins, counted from its midnight. That may be the evening before."""
    opens, length = span_s(session) if session else (0, DAY_S)
    return opens - DAY_S if opens + length > DAY_S else 0


def closing_s(interval_s: float) -> int:
    """How long before a close the last row that may hold a position begins."""
    return max(_trade_s(interval_s), _MARGIN_S + round(interval_s))


@cache
def early_closes() -> NDArray[np.int64]:
    """For each day from `FIRST_DAY` on, the earliest time at which a CME product closes early.

    An ordinary day has a time that is never reached.
    """
    closes = np.full(366 * len(_YEARS), 2 * DAY_S)

    def weekday(year: int, month: int, name: str, later: int) -> date:
        """The month's first such weekday, moved by so many weeks."""
        day = np.busday_offset(f"{year}-{month:02d}", later, "forward", name)
        return date.fromisoformat(str(day))

    for year in _YEARS:
        thanksgiving = weekday(year, 11, "Thu", 3)
        mondays = ((1, 2), (2, 2), (6, -1), (9, 0))  # King, Presidents', Memorial and Labor Day
        fixed = [date(year, 7, 4), *[date(year, 6, 19)] * (year >= 2022)]
        for day in (
            *(weekday(year, month, "Mon", later) for month, later in mondays),
            *(day + timedelta({5: -1, 6: 1}.get(day.weekday(), 0)) for day in fixed),
            *(date(year, 7, 3), thanksgiving, thanksgiving + timedelta(1), date(year, 12, 24)),
        ):
            closes[epoch_day(day) - FIRST_DAY] = 12 * 3600
        closes[epoch_day(easter(year)) - 2 - FIRST_DAY] = 8 * 3600 + 15 * 60  # Good Friday
    return closes


def _trade_s(interval_s: float) -> int:
    return round(_BARS_OF_A_TRADE * interval_s)


def _spans_break(hours: str, session: str) -> bool:
    (opens, length), (session_opens, _) = span_s(hours), span_s(session)
    return 0 < (session_opens - opens) % DAY_S < length
