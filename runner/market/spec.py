"""The `dataset` and `trading` keys. Imports nothing heavy, so a bad value is refused at once."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from importlib.resources import files
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import yaml

from runner.errors import InputError, require, require_positive

COLUMNS = ("timestamp", "date", "time", "open", "high", "low", "close", "volume", "symbol")
_ALWAYS_READ = ("timestamp", "open", "high", "low", "close", "volume")
CHOICES = {
    "feature_set": ("full", "basic"),
    "stamps": ("start", "close"),
    "date_order": ("dmy", "mdy", "ymd"),
    "decimal": ("point", "comma"),
    "clock_change": ("earlier", "later", "drop"),
    "bad_rows": ("drop", "refuse"),
    "conflicts": ("refuse", "first", "last"),
    "spikes": ("keep", "drop"),
}
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
_CLOCK = r"([01]?\d|2[0-3]):([0-5]\d)"


@dataclass(frozen=True)
class DatasetSpec:
    name: str = "file"
    path: str | None = None  # a file, a folder, a glob or a bucket URI
    dir: str = "data"  # where an instrument's files are found by name when there is no path
    symbol: str | None = None  # one product or contract among several
    horizon: int = 5  # bars ahead that the forecasters look
    features: tuple[str, ...] = ()  # the file's own columns to learn from
    feature_set: str = "full"  # of the built-in features
    pool: tuple[str, ...] = ()  # files and folders of other markets or earlier years, to train on
    target: str | None = None  # a column to forecast in place of the return
    validation_days: int | None = None  # calendar days; None is 15% of the bars
    test_days: int | None = None
    # What a file may leave open. None means that the file has to settle it.
    encoding: str | None = None  # of a text file: a codec's name
    timezone: str | None = None  # of stamps that carry no zone
    stamps: str | None = None  # whether they mark each bar's start or its close
    date_order: str | None = None
    clock_change: str | None = None  # what becomes of a local time that came twice, or never
    decimal: str | None = None
    price_scale: float | None = None  # what the file's prices are multiplied by
    columns: str | None = None  # "date,time,open,high,low,close,-,volume" or "close=Settle"
    # Cleaning and choosing.
    bad_rows: str | None = None  # None drops a few, and refuses many
    conflicts: str = "refuse"  # which to keep of rows that give one bar different values
    spikes: str = "keep"
    rolls: tuple[str, ...] = ("auto",)  # where contracts have no names: auto, none, or the times
    start: str | None = None
    end: str | None = None
    last_days: int | None = None
    resample: str | None = None  # such as "5m"
    # Contract terms. Where one is None, `load_bars` assumes a value and says so.
    tick_size: float | None = None
    point_value: float | None = None
    fee_usd: float | None = None  # per contract and side
    slippage_ticks: float = 1.0  # per side
    exchange_zone: str = "America/Chicago"
    hours: str | None = None  # a weekday's session in the exchange's zone, such as "17:00-16:00"

    def __post_init__(self) -> None:
        if self.name == "sample" and self.path is not None:
            raise InputError(
                f"dataset=sample is generated, so it would not read dataset.path={self.path}.\n"
                "Use dataset=file, or name the instrument, as in dataset=es."
            )
        for key in ("name", "path", "dir", "symbol"):
            value = getattr(self, key)
            require(value is None or value.strip() != "", f"dataset.{key}", "''", "filled in")
        require(1 <= self.horizon <= 1000, "dataset.horizon", self.horizon, "1 to 1000 bars")
        require_positive(self, "dataset", "tick_size", "point_value", "price_scale", "last_days")
        require_positive(self, "dataset", "fee_usd", "slippage_ticks", zero=True)
        self._check_own_columns()
        for key in ("validation_days", "test_days"):
            days = getattr(self, key)
            require(days is None or 1 <= days <= 36_500, f"dataset.{key}", days, "1 to 36500")
        self._check_zones()
        rule = "the name of a text codec, such as utf-8, utf-16, cp1252 or gbk"
        require(_is_codec(self.encoding), "dataset.encoding", self.encoding, rule)
        for key, choices in CHOICES.items():
            value = getattr(self, key)
            rule = f"{', '.join(choices[:-1])} or {choices[-1]}"
            require(value is None or value in choices, f"dataset.{key}", value, rule)
        self._check_period()
        self.resample_seconds()
        if self.hours is not None:
            span_s(self.hours, "dataset.hours")
        self.column_choices()

    @property
    def own_columns(self) -> tuple[str, ...]:
        """The columns that are read besides the prices and the volume."""
        return self.features if self.target is None else (*self.features, self.target)

    @property
    def roll_times(self) -> tuple[str, ...]:
        """The dates and times in `rolls`."""
        return () if self.rolls == ("none",) else tuple(r for r in self.rolls if r != "auto")

    @property
    def zone(self) -> tzinfo:
        """The zone of stamps, and of times in the config, that name none."""
        return zone_named(self.timezone or "UTC") or UTC

    def resample_seconds(self) -> int | None:
        if self.resample is None:
            return None
        match = re.fullmatch(r"(\d{1,5}) ?(s|m|min|h|d)", self.resample.lower())
        seconds = int(match[1]) * _SECONDS[match[2]] if match else 0
        rule = "a length that divides a day, such as 30s, 5m, 4h or 1d"
        require(seconds > 0 and 86_400 % seconds == 0, "dataset.resample", self.resample, rule)
        return seconds

    def column_choices(self) -> dict[str, int | str]:
        """For each column that the user has placed, its position or its name in the file."""
        entries = split_list(self.columns or "")
        choices: dict[str, int | str] = {}
        for position, entry in enumerate(entries):
            role, named, name = entry.partition("=")
            role = role.strip().lower()
            if role in ("-", "_", "", "skip"):
                continue
            rule = f"a list of {', '.join(COLUMNS)} or -, each once, or pairs such as close=Settle"
            require(role in COLUMNS and role not in choices, "dataset.columns", self.columns, rule)
            choices[role] = name.strip() if named else position
        return choices

    def _check_own_columns(self) -> None:
        names = [name.strip().casefold() for name in self.own_columns]
        if names and self.name == "sample":
            raise InputError(
                "The generated bars have no columns of yours for dataset.features or "
                "dataset.target. Name your file with dataset.path."
            )
        for place, name in enumerate(self.own_columns):
            key = "dataset.features" if place < len(self.features) else "dataset.target"
            rule = "a column other than the time, the prices and the volume"
            require(names[place] not in ("", *_ALWAYS_READ), key, name, rule)
            rule = "named once in dataset.features and dataset.target together"
            require(names[place] not in names[:place], key, name, rule)

    def _check_zones(self) -> None:
        if self.timezone is not None and zone_named(self.timezone) is None:
            rule = f"a zone such as {_zone_like(self.timezone)}, or an offset such as UTC+2"
            require(False, "dataset.timezone", self.timezone, rule)
        if not isinstance(zone_named(self.exchange_zone), ZoneInfo):
            rule = f"a zone such as {_zone_like(self.exchange_zone)}"
            require(False, "dataset.exchange_zone", self.exchange_zone, rule)

    def _check_period(self) -> None:
        rolls = (("rolls", text) for text in self.roll_times)
        for key, text in (("start", self.start), ("end", self.end), *rolls):
            rule = "a date or time such as 2024-06-18 or 2024-06-18T17:00-05:00"
            rule += ", or auto, or none alone" * (key == "rolls")
            require(text is None or _is_moment(text), f"dataset.{key}", text, rule)
        if self.start and self.end:
            start, end = (datetime.fromisoformat(text).date() for text in (self.start, self.end))
            require(start <= end, "dataset.end", self.end, f"after dataset.start={self.start}")
        alone = self.last_days is None or self.start is None
        require((self.last_days or 0) <= 36_500, "dataset.last_days", self.last_days, "1 to 36500")
        require(alone, "dataset.last_days", self.last_days, "left out when dataset.start is given")


@dataclass(frozen=True)
class TradingSpec:
    hours: str | None = None  # in the exchange's zone; a model is flat outside them
    flat_at_close: bool = False  # hold nothing over a daily break, a weekend or a holiday
    require_evidence: bool = True  # stay flat unless validation shows more than luck explains

    def __post_init__(self) -> None:
        if self.hours is not None:
            span_s(self.hours, "trading.hours")


def split_list(text: str) -> list[str]:
    """The items of `a,b` or `[a,b]`. Commas in brackets or quotes part nothing, as in BB(20,2)."""
    items, depth = [""], 0
    for piece in re.findall(r"""(?<![^,[\s])(?:'[^']*'|"[^"]*")|.""", text.strip(), re.DOTALL):
        depth += (piece in "([{") - (piece in ")]}" and depth > 0)
        if piece == "," and depth == 0:
            items.append("")
        else:
            items[-1] += piece
    if len(items) == 1 and (listed := re.fullmatch(r"\[(.*)]", items[0])):
        return split_list(listed[1])
    return [item.strip() for item in items] if text.strip() else []


def span_s(text: str, key: str = "hours") -> tuple[int, int]:
    """For a span such as 17:00-16:00, its start after midnight and its length, in seconds."""
    match = re.fullmatch(f"{_CLOCK}-{_CLOCK}", text)
    require(bool(match), key, text, "an open and a close, as in 17:00-16:00")
    assert match
    opens, closes = (3600 * int(match[n]) + 60 * int(match[n + 1]) for n in (1, 3))
    return opens, (closes - opens) % 86_400 or 86_400


def _is_codec(name: str | None) -> bool:
    try:
        return name is None or bool("0".encode(name))
    except (LookupError, ValueError):
        return False


def _is_moment(text: str) -> bool:
    try:
        return 1900 <= datetime.fromisoformat(text).year <= 2200
    except ValueError:
        return False


def _zone_like(typed: str) -> str:
    """The zone that a wrong name most likely means."""
    city = typed.rpartition("/")[2].strip().replace(" ", "_").lower()
    named = (zone for zone in available_timezones() if zone.rpartition("/")[2].lower() == city)
    fallback = "America/New_York" if city in ("et", "edt", "ny") else "UTC or America/Chicago"
    return min(named, key=len, default=fallback)


def zone_named(name: str) -> tzinfo | None:
    """A zone such as Europe/Berlin, or a fixed offset such as UTC+2 or -05:00."""
    if match := re.fullmatch(r"(?:UTC|GMT)?([+-])(0?\d|1[0-4]):?([0-5]\d)?", name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(offset if match[1] == "+" else -offset)
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


@cache
def known_product(root: str | None) -> dict[str, Any]:
    """The packaged dataset of a product, which is the one place that holds its terms."""
    if root is None or not root.isalnum() or len(root) > 3:
        return {}
    file = files("runner.conf") / "dataset" / f"{root.lower()}.yaml"
    return dict(yaml.safe_load(file.read_text())) if file.is_file() else {}
