"""Counts, lists, quotations and durations, as messages write them."""

from datetime import datetime


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str], most: int = 6, longest: int = 40) -> str:
    shown = [name[:longest] for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def left_out(lines: int) -> str:
    return f"[{counted(lines, 'line')} of a flood left out]"


def quoted(cell: object) -> str:
    """Text from a file, made short and safe to show on a terminal."""
    text = str(cell)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def duration(seconds: float) -> str:
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= size and (seconds % size == 0 or seconds >= 3 * size):
            return counted(round(seconds / size), unit)
    return f"{seconds:g} second{'' if seconds == 1 else 's'}"


def dated(stamp: str, now: float) -> str:
    """A time in ISO 8601 as its day and its age, such as `2025-03-07, 2 days ago`."""
    days = int((now - datetime.fromisoformat(stamp).timestamp()) // 86_400)
    return f"{stamp[:10]}, {counted(days, 'day')} ago" if days > 0 else stamp[:10]


def marked(text: str, trial: int | None = None) -> str:
    """Mark each line that a machine or a trial wrote, so that none can pass for our own."""
    mark = "  | " if trial is None else f"  {trial} | "
    return mark + text.replace("\n", f"\n{mark}")
