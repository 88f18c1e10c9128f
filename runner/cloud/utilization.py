"""How busy this machine's cards are, by NVML."""

from contextlib import suppress
from statistics import fmean


class Utilization:
    """NVML reports the last second at most, so a heartbeat carries the mean of many readings."""

    def __init__(self) -> None:
        self._readings: list[float] = []
        self._cards: list[object] = []
        with suppress(ImportError):  # a user's own image may lack it
            import pynvml

            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                count = pynvml.nvmlDeviceGetCount()
                self._cards = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in range(count)]

    def read(self) -> None:
        if self._cards:
            import pynvml

            with suppress(pynvml.NVMLError):
                rates = [pynvml.nvmlDeviceGetUtilizationRates(card) for card in self._cards]
                self._readings.append(fmean(rate.gpu for rate in rates))

    def take(self) -> float | None:
        """In percent, over all cards, since the last call. None if no reading could be had."""
        readings, self._readings = self._readings, []
        return fmean(readings) if readings else None
