"""How busy this machine's cards are, by NVML."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import fmean

_SAMPLE_SECONDS = 0.25


class Utilization:
    """NVML reports the last second at most, so we take the mean of many readings."""

    def __init__(self, uuids: Sequence[str] | None = None) -> None:
        """Watch all cards, or those among `uuids` that are in this machine."""
        self._readings: list[float] = []
        self._cards: list[object] = []
        with suppress(ImportError):  # a user's own image may lack it
            import pynvml

            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                count = pynvml.nvmlDeviceGetCount()
                cards = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(count)]
                self._cards = [
                    card
                    for card in cards
                    if uuids is None or pynvml.nvmlDeviceGetUUID(card) in uuids
                ]

    def read(self) -> None:
        if self._cards:
            import pynvml

            with suppress(pynvml.NVMLError):
                rates = [pynvml.nvmlDeviceGetUtilizationRates(card) for card in self._cards]
                self._readings.append(fmean(rate.gpu for rate in rates))

    @contextmanager
    def sampling(self) -> Iterator[None]:
        """Take readings in the background."""
        done = threading.Event()

        def sample() -> None:
            while not done.wait(_SAMPLE_SECONDS):
                self.read()

        threading.Thread(target=sample, daemon=True).start()
        try:
            yield
        finally:
            done.set()

    def take(self) -> float | None:
        """In percent, over all cards, since the last call. None if no reading could be had."""
        readings, self._readings = self._readings, []
        return fmean(readings) if readings else None
