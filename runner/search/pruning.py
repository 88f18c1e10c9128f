"""Which trials are hopeless, and what to tell the swarm about them. Lower scores are better."""

import math
from collections.abc import Sequence
from statistics import median

Curve = Sequence[float]  # a trial's validation score after each epoch

_FEWEST_RIVALS = 3
_KEPT = 1 / 3


def rungs(epochs: int) -> list[int]:
    """The epochs after which trials are compared: a tenth of the way, then each doubling."""
    first = math.ceil(epochs / 10)
    return [rung for rung in (first, 2 * first, 4 * first) if rung < epochs]


def hopeless(curve: Curve, rivals: Sequence[Curve], epochs: int) -> bool:
    """Whether a trial is at a rung, and outside the best third of those that got there."""
    at = len(curve)
    scores = [min(rival[:at]) for rival in rivals if len(rival) >= at]
    if at not in rungs(epochs) or len(scores) < _FEWEST_RIVALS:
        return False
    ahead = sum(score < min(curve) for score in scores)
    return ahead >= math.ceil(_KEPT * (len(scores) + 1))


def projected(curve: Curve, finished: Sequence[Curve]) -> float:
    """The score that a pruned trial would likely have reached.

    Its score so far would look worse than it is beside trials that trained for longer. So it gets
    the gain that those typically made from the same epoch on, but never passes the middling one.
    """
    if not finished:
        return min(curve)
    gain = median(min(other[: len(curve)]) - min(other) for other in finished)
    return max(min(curve) - gain, min(min(curve), median(map(min, finished))))
