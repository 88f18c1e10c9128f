"""Parses a single date, time of day or zone, in the many ways that people write them."""

import re
import unicodedata
from datetime import date, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Literal

from runner.market.clock import DAY, SECOND, epoch_day
from runner.market.spec import zone_named

# These patterns are also valid for Arrow's regular expressions.
_WORD = r"[^\d\s.,/:;+-]{3,}"
_GAP = r"(?:[-/.,_ 年月]+|[년월] ?| de )"
SPLIT = (
    rf"^(?:{_WORD}\.?,? |[A-Za-z]{{2}}\.?, )??"  # a weekday
    rf"(?P<date>\d{{8}}|\d{{6}}|\d{{1,4}}{_GAP}\d{{1,2}}{_GAP}\d{{1,4}}"
    rf"|\d{{1,4}}(?:st|nd|rd|th)?{_GAP}?{_WORD}{_GAP}?\d{{1,4}}"
    rf"|{_WORD}{_GAP}\d{{1,2}}(?:st|nd|rd|th)?{_GAP}\d{{2,4}})"
    r"(?:[T_,;@. 日일-]|at )*(?P<clock>.*)$"
)
REORDER = (
    (r"^(?:\w{3} )?(\w{3} +\d\d?) (\d\d:\d\d.*) (\d{4})$", r"\1 \3 \2"),  # Jan 2 09:30:00 2024
    (r"^(\d\d?:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?),? (.*\d[-/. ].*)$", r"\2 \1"),  # the time first
)
GROUPED = "^\\d{1,3}([,.' \u00a0\u202f]\\d{3}){3,6}$"  # epoch time with thousands separators
# Spreadsheets put a time that has no date on their day zero.
_DAY_ZERO = re.compile(r"^(1899-12-3[01]|1900-01-01|1970-01-01|0 days)[ T]")
_CLOCK = re.compile(
    r"(?:(?P<h>\d\d?)"
    r"(?:(?P<mark>[:.h-])(?P<m>\d\d)(?:(?P=mark)(?P<s>\d\d)(?:[.,:](?P<part>\d{1,9}))?)?"
    r"|(?=[ -]?[ap]\.? ?m)|$)|(?P<digits>\d{3,6}|\d{9})(?:\.(?P<rest>\d{1,9}))?(?!\d))?"
    r"(?:[ -]?(?P<half>[ap])\.? ?m\b\.?)? *(?P<zone>[a-z+(\[-].*)?",
    re.IGNORECASE,
)
_MONTHS = (
    "jan ene gen sty янв",
    "feb fev lut фев",
    "mar mrz mrt maa мар",
    "apr avr abr kwi апр",
    "may mai mag mei maj мая май",
    "jun juin giu cze июн",
    "jul juil lug lip июл",
    "aug aou ago sie авг",
    "sep set wrz сен",
    "oct okt ott out paz окт",
    "nov lis ноя",
    "dec dez dic gru дек",
)
_HOURS_EAST = {"Z": 0, "UTC": 0, "GMT": 0, "EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7}
_HOURS_EAST |= {"MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
_HOURS_EAST |= {"BST": 1, "MSK": 3, "JST": 9, "KST": 9, "HKT": 8, "SGT": 8}
REGIONS = {"ET": "America/New_York", "CT": "America/Chicago", "PT": "America/Los_Angeles"}
_FIRST_DAY, _LAST_DAY = date(1901, 1, 1), date(2200, 1, 1)
Shape = Literal["stamp", "date", "clock"]


def fold(text: str) -> str:
    """Lower case, without accents."""
    letters = unicodedata.normalize("NFKD", text.casefold().replace("\u0131", "i"))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


@lru_cache(maxsize=4096)
def days_by_order(text: str) -> dict[str, int]:
    """Days since 1970 under each order of day, month and year that makes the text a date.

    An unambiguous date has the key "". 24-Jan-02 has it too, and "ymd" for dataset.date_order.
    """
    parts = re.findall(r"\d+", text)
    words = re.findall(r"[^\W\d_]{3,}", fold(re.sub(r"(?<=\d)(st|nd|rd|th)", " ", text)))
    readings: dict[str, tuple[str, ...]] = {}
    if words and len(parts) == 2:
        found = (n for n, ways in enumerate(_MONTHS, 1) if words[0].startswith(tuple(ways.split())))
        month = str(next(found, 0))
        day, year = parts[::-1] if len(parts[0]) == 4 else parts
        readings[""] = (year, month, day)
        if text[0].isdigit() and len(day) == len(year):
            readings["ymd"] = (day, month, year)
    elif len(parts) == 1 and len(text) == 8:
        if (days := _days(text[:4], text[4:6], text[6:])) is not None:
            return {"": days}
        parts = [text[:2], text[2:4], text[4:]]
    elif len(parts) == 1 and len(text) == 6:
        parts = [text[:2], text[2:4], text[4:]]
    if len(parts) == 3 and not words:
        a, b, c = parts
        readings = {"dmy": (c, b, a), "mdy": (c, a, b), "ymd": (a, b, c)}
        if len(a) == 4:
            readings = {"": (a, b, c)}
    return {key: days for key, ymd in readings.items() if (days := _days(*ymd)) is not None}


def _days(year: str, month: str, day: str) -> int | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    century = 0 if len(year) == 4 else 2000 if int(year) < 60 else 1900
    try:
        found = date(century + int(year), int(month), int(day))
    except ValueError:
        return None
    return epoch_day(found) if _FIRST_DAY <= found < _LAST_DAY else None


@lru_cache(maxsize=4096)
def time_of_day(text: str) -> tuple[int, str] | None:
    """Nanoseconds after midnight, and what follows them, which may name a zone."""
    match = _CLOCK.fullmatch(_DAY_ZERO.sub("", " ".join(text[:100].split())))
    if match is None:
        return None
    clock = [match["h"], match["m"], match["s"], match["part"]]
    if digits := match["digits"]:
        digits = digits.zfill(4 if len(digits) <= 4 else 6)
        clock = [digits[:2], digits[2:4], digits[4:6], digits[6:] or match["rest"]]
    hour, minute, second = (int(part or 0) for part in clock[:3])
    if match["half"] and hour <= 12:
        hour = hour % 12 + (12 if match["half"] in "pP" else 0)
    after = ((hour * 60 + minute) * 60 + second) * SECOND + int((clock[3] or "").ljust(9, "0"))
    return (after, match["zone"] or "") if minute < 60 and second < 60 and after <= DAY else None


@lru_cache(maxsize=256)
def zone_in(text: str) -> tzinfo | None:
    """Parse the zone at the end of a stamp. An offset wins over a name beside it."""
    if match := re.match(r"(?:UTC|GMT)? ?([+-]\d\d?(?::?\d\d)?)(?!\d)", text):
        return zone_named(match[1])
    name = text.strip("()[] ")
    if (hours := _HOURS_EAST.get(name.upper())) is not None:
        return timezone(timedelta(hours=hours))
    return zone_named(REGIONS.get(name, name)) if name else None


def split_stamp(cell: str) -> re.Match[str] | None:
    """Find a cell's `date` and `clock`."""
    for pattern, order in REORDER:
        cell = re.sub(pattern, order, cell[:100])
    return re.match(SPLIT, cell)


def shape_of(cell: str) -> Shape | None:
    """Whether a cell could be a stamp, a date or a clock time. Plain numbers often could."""
    cell = re.sub(r"\D", "", cell) if re.match(GROUPED, cell) else cell[:100]
    if re.fullmatch(r"(\d{9,10}|\d{12,19})([.,]\d+)?|\d[.,]\d+[eE]\+?(09|1\d)", cell):
        return "stamp"
    if serial := re.fullmatch(r"[1-7]\d{4}(?:[.,](\d+))?", cell):
        return "stamp" if int(serial[1] or 0) else "date"
    if re.fullmatch(r"\d{1,4}|0[.,]\d+", cell):
        return "clock"
    if (match := split_stamp(cell)) and not _DAY_ZERO.match(cell):
        clock = time_of_day(match["clock"])
        if days_by_order(match["date"]) and clock and not re.fullmatch(r"\d+[.,]\d+", cell):
            return "stamp" if clock[0] else "date"
    is_clock = re.search(r"^\d{5,6}$|\d:\d\d|^\d\d?\.\d\d\.\d\d$|\d ?[AaPp][Mm]", cell)
    return "clock" if is_clock and time_of_day(cell) else None
