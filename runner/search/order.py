"""The logical order in which trials end, which decides what each new trial learns from.

Real times depend on the machine, its load and any kill. So the search is played on a logical
clock, on which a trial lasts as long as the work that it does. Each new trial takes the lane that
comes free first there, and learns only from the trials that have ended there by then.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple


class Span(NamedTuple):
    """How long a trial lasts on the logical clock."""

    length: float
    ended: bool  # if not, `length` is the least that it can come to


def lag_of(lanes: int) -> int:
    """How many of the latest results a new trial goes without.

    The logical clock only roughly follows the real one. With many lanes, some trial would nearly
    always be late, and keep all new ones waiting.
    """
    return lanes // 4


def ended_before(spans: Sequence[Span], lanes: int) -> set[int] | None:
    """The trials that the one after `spans` learns from; None until that is certain."""
    running: list[tuple[float, int, bool]] = []
    ended: set[int] = set()
    now = 0.0
    for number, span in enumerate(spans[: max(0, len(spans) - lag_of(lanes))]):
        heapq.heappush(running, (now + span.length, number, span.ended))
        if len(running) == lanes:
            now, first, certain = heapq.heappop(running)
            if not certain:
                return None
            ended.add(first)
    return ended
