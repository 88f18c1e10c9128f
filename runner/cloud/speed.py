"""How long trials take on a card that nobody has measured: a model of host time and arithmetic.

Its constants are assumptions. A run on the card itself replaces the whole model.
"""

from runner.cloud.spec import GpuSpec
from runner.train.outcome import EpochWork

_KERNEL_SECONDS = 3e-6  # that even the smallest kernel holds its stream for
_OVERLAP = 8  # streams whose small kernels run at once
_SHARE_OF_PEAK = 0.5  # of the data sheet's arithmetic and bandwidth, that is reached
_EAGER_KERNEL_SECONDS = 12e-6  # of the host, to dispatch and launch one operation
_REPLAY_SECONDS = 2e-4  # of the host, to launch one step's graph
_EPOCH_SECONDS = 0.02  # of the host, to validate and report
_CAPTURE_SECONDS = 0.3  # of the host, to build, check and capture one trial


def trial_seconds(
    work: EpochWork, epochs: float, card: GpuSpec, at_once: int, graphs: bool
) -> float:
    """The card's time for each trial, while it trains `at_once` of them side by side."""
    arithmetic = work.flops / (card.tflops * 1e12) + work.bytes / (card.gb_per_s * 1e9)
    arithmetic *= epochs / _SHARE_OF_PEAK
    alone = arithmetic + epochs * work.kernels * _KERNEL_SECONDS
    if graphs:  # one thread feeds all trials, whose kernels overlap
        host = _CAPTURE_SECONDS + epochs * (work.steps * _REPLAY_SECONDS + _EPOCH_SECONDS)
        device = max(arithmetic, alone / min(at_once, _OVERLAP))
    else:  # each trial has a process, and processes take turns on the card
        host = epochs * (work.kernels * _EAGER_KERNEL_SECONDS + _EPOCH_SECONDS) / at_once
        device = alone
    return max(host, device) / card.speed
