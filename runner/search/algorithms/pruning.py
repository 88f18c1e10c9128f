"""Which trials are hopeless, and what to tell the swarm about them. Lower scores are better."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Literal, NamedTuple

Curve = Sequence[float]  # a trial's validation score after each epoch

_FEWEST_RIVALS = 3
_KEPT = 1 / 3


class Rival(NamedTuple):
    curve: Curve  # so far
    state: Literal["waiting", "training", "ended"]


def rungs(epochs: int) -> list[int]:
    """The epochs after which trials are compared: a tenth of the way, then each doubling."""
    first = math.ceil(epochs / 10)
    return [rung for rung in (first, 2 * first, 4 * first) if rung < epochs]


def should_prune(curve: Curve, rivals: Sequence[Rival], epochs: int) -> bool | None:
    """Whether a trial is at a rung, and outside the best third of those that get there.

    None if that hangs on rivals which may yet get there. So the answer is the same whenever it
    is asked for, and is often known before the last rival has arrived.
    """
    at = len(curve)
    if at not in rungs(epochs):
        return False
    scores = [min(rival.curve[:at]) for rival in rivals if len(rival.curve) >= at]
    ahead, late = sum(score < min(curve) for score in scores), len(yet_to_reach(at, rivals))

    def outside(ahead: int, among: int) -> bool:
        return among >= _FEWEST_RIVALS and ahead >= math.ceil(_KEPT * (among + 1))

    everyone = len(scores) + late
    # The late ones may all be ahead, all be behind, or all end before this rung.
    cases = {outside(ahead + late, everyone), outside(ahead, everyone), outside(ahead, len(scores))}
    return cases.pop() if len(cases) == 1 else None


def yet_to_reach(epoch: int, rivals: Sequence[Rival]) -> list[Rival]:
    """The rivals that may still get as far as this epoch."""
    return [rival for rival in rivals if rival.state != "ended" and len(rival.curve) < epoch]


def projected(curve: Curve, finished: Sequence[Curve]) -> float:
    """The score that a pruned trial would likely have reached.

    Its score so far would look worse than it is beside trials that trained for longer. So it gets
    the gain that those typically made from the same epoch on, but never passes the middling one.
    """
    if not finished:
        return min(curve)
    gain = median(min(other[: len(curve)]) - min(other) for other in finished)
    return max(min(curve) - gain, min(min(curve), median(map(min, finished))))
