"""When a model may hold a position. The clock alone decides, so a live program gets the same."""

import re
from dataclasses import dataclass
from datetime import datetime, time
from functools import cache
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from runner.errors import InputError, require
from runner.market.bars import Bars, Mask
from runner.market.clock import DAY_S, SECOND, Stamps, nanoseconds, to_wall
from runner.market.spec import TradingSpec, known_product, span_s

FIRST_DAY = 10_957  # of the calendar of early closes: 1 January 2000, in days since 1970
_YEARS = range(2000, 2060)
_CME_ZONE, _CME_SESSION = ZoneInfo("America/Chicago"), "17:00-16:00"
_AMERICAN_OFFSETS_S = range(-3 * 3600, 2 * 3600 + 1)  # from Chicago: Anchorage to Halifax
# The bar that decides, the bar that is held, and the bar at whose open the position can be closed.
_BARS_OF_A_TRADE = 3
_MARGIN_S = 300  # before a close, since a thin market does not trade in every last minute
_SHORTEST_BREAK_S = 3600
_NEVER_S = 2**30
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
        if not (spec.hours or spec.flat_at_close):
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

    def early_closes(self, zone: str) -> NDArray[np.int64] | None:
        """For each trading day from `FIRST_DAY` on, the seconds from its start to its early close.

        An ordinary day has a time that is never reached. None if CME's calendar does not apply.
        """
        return _early_closes(self.session, zone) if self.session else None

    def tradable(self, stamps: Stamps, interval_s: float, zone: str) -> Mask:
        """The rows at whose close a position other than flat may be chosen."""
        allowed = np.ones(len(stamps), bool)
        if not self:
            return allowed
        wall_s = to_wall(stamps, ZoneInfo(zone)) // SECOND
        for window in self.windows(interval_s):
            allowed &= window.holds(wall_s)
        if (closes := self.early_closes(zone)) is not None:
            days, elapsed = np.divmod(wall_s - day_begins_s(self.session), DAY_S)
            allowed &= elapsed + closing_s(interval_s) <= closes.take(days - FIRST_DAY, mode="clip")
        return allowed

    def follows_break(self, bars: Bars) -> Mask:
        """The first bars after a close or a halt. For checks only: a halt shows in hindsight."""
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
    return hours or (_CME_SESSION if synthetic else known_product(instrument).get("hours"))


def day_begins_s(session: str | None) -> int:
    """When a trading day begins, counted from its midnight. That may be the evening before."""
    opens, length = span_s(session) if session else (0, DAY_S)
    return opens - DAY_S if opens + length > DAY_S else 0


def closing_s(interval_s: float) -> int:
    """How long before a close the last row that may hold a position begins."""
    return max(_trade_s(interval_s), _MARGIN_S + round(interval_s))


@cache
def _early_closes(session: str, zone: str) -> NDArray[np.int64] | None:
    if not _follows_cme(session, ZoneInfo(zone)):
        return None
    import holidays  # only a model with trading hours needs it

    calendar = holidays.financial_holidays(
        "XCME", years=_YEARS, categories=("public", "half_day"), language="en_US"
    )
    moments = (datetime.combine(day, _closing_time(name)) for day, name in calendar.items())
    stamps = np.array([nanoseconds(moment, _CME_ZONE) for moment in moments])
    wall_s = to_wall(stamps, ZoneInfo(zone)) // SECOND
    days, elapsed = np.divmod(wall_s - day_begins_s(session), DAY_S)
    closes = np.full(366 * len(_YEARS), _NEVER_S)
    closes[days - FIRST_DAY] = elapsed
    closes[[0, -1]] = _NEVER_S  # these stand for all days outside the calendar
    return closes


def _closing_time(holiday: str) -> time:
    """When the first CME product stops on a holiday. The calendar has times only for half days."""
    if morning := re.search(r"(\d+):(\d+)am", holiday):
        return time(int(morning[1]), int(morning[2]))
    # On Good Friday and on days of mourning, index futures stop before the stock market opens.
    return time(12) if re.search("12:00pm|Independence|Thanksgiving", holiday) else time(8, 15)


def _follows_cme(session: str, zone: ZoneInfo) -> bool:
    """Whether the zone keeps North American time, or the session is CME's on another clock."""
    seasons = np.array(["2025-01-15", "2025-07-15"], "datetime64[ns]").astype(np.int64)
    winter, summer = ((to_wall(seasons, zone) - to_wall(seasons, _CME_ZONE)) // SECOND).tolist()
    (opens, length), cme = span_s(session), span_s(_CME_SESSION)
    american = winter == summer and winter in _AMERICAN_OFFSETS_S
    return american or any(((opens - ahead) % DAY_S, length) == cme for ahead in (winter, summer))


def _trade_s(interval_s: float) -> int:
    return round(_BARS_OF_A_TRADE * interval_s)


def _spans_break(hours: str, session: str) -> bool:
    (opens, length), (session_opens, _) = span_s(hours), span_s(session)
    return 0 < (session_opens - opens) % DAY_S < length
