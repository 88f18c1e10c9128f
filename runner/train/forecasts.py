"""Running a forecaster over bars. Windows are gathered batch by batch, never all at once."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runner.market.bars import Mask
from runner.market.clock import DAY_S
from runner.market.dataset import leads_of
from runner.market.features import Features
from runner.market.formulas import CLOCK_CYCLES
from runner.market.tensors import on_device
from runner.models.base import QUANTILES, Forecaster


class Windows:
    """The features on a device, from which a forecaster's inputs are cut."""

    def __init__(
        self, features: Features, horizon: int, lookback: int, device: torch.device
    ) -> None:
        self.features, self.device = features, device
        self._values = on_device(features.values, device)
        self._clock = on_device(features.clock, device)
        self._back = torch.arange(1 - lookback, 1, device=device)
        # By the calendar, not by later stamps: whether a bar will trade is not known ahead.
        ahead = [lead * features.interval_s / DAY_S % 1 for lead in leads_of(horizon)]
        self._ahead = torch.tensor(ahead, device=device)
        self._turns = 2 * math.pi * torch.tensor(CLOCK_CYCLES, device=device)

    def rows(self, ends: Tensor) -> Tensor:  # (batch) to (batch, lookback)
        # A window may reach beyond the last bar. What it holds there touches no earlier forecast.
        return (ends[:, None] + self._back).clamp_(max=len(self._values) - 1)

    def cut(self, rows: Tensor, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor]:
        """The `past` and the `future` of `Forecaster.forward`."""
        past = self._values.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        angles = (self._clock[rows[:, -1:]].to(dtype) + self._ahead)[..., None] * self._turns
        return past.to(dtype), torch.cat([angles.sin(), angles.cos()], -1)


def forecast(
    network: Forecaster, windows: Windows, multiples: Sequence[float], rows: range, batch: int
) -> NDArray[np.float32]:
    """The quantiles of the target, in order: (rows, 3)."""
    forecasts = Forecasts(network, windows, multiples, rows, batch)
    forecasts.queue()
    return forecasts.quantiles()


class Forecasts:
    """A `forecast` that can be repeated as the weights change, with no more data from the host."""

    def __init__(
        self,
        network: Forecaster,
        windows: Windows,
        multiples: Sequence[float],
        rows: range,
        batch: int,
        chosen: Mask | slice = slice(None),
    ) -> None:
        self._network, self._windows, self._batch = network, windows, batch
        self._multiples = np.array(multiples)
        wanted = np.arange(rows.start, rows.stop)
        ahead = np.zeros_like(wanted)
        if network.every_bar:
            ahead = _bars_to_window_end(windows.features, rows, max(network.lookback // 2, 1))
        wanted, ahead = wanted[chosen], ahead[chosen]
        self._unit = windows.features.unit[wanted, None]
        ends, window = np.unique(wanted + ahead, return_inverse=True)
        kept, dtype = int(ahead.max()) + 1, next(network.parameters()).dtype
        self._ends, self._places = on_device(ends, windows.device), (window, kept - 1 - ahead)
        shape = (len(ends), kept, len(QUANTILES))
        self._outputs = torch.empty(shape, dtype=dtype, device=windows.device)

    @torch.no_grad()
    def queue(self) -> None:
        windows, kept = self._windows, self._outputs.shape[1]
        parts = zip(self._ends.split(self._batch), self._outputs.split(self._batch), strict=True)
        for ends, out in parts:
            out.copy_(self._network(*windows.cut(windows.rows(ends), out.dtype))[:, -kept:])

    def quantiles(self) -> NDArray[np.float32]:
        """The quantiles that the last `queue` computed. This waits for the device."""
        corrections = self._outputs.cpu().numpy()[self._places]
        return np.sort(self._unit * (self._multiples + corrections), axis=1).astype(np.float32)


def _bars_to_window_end(features: Features, rows: range, shared: int) -> NDArray[np.int64]:
    """Lets up to `shared` rows take their forecasts from the end of one window.

    The clock decides which rows share, so a forecast does not depend on where the table starts.
    """
    stamps = features.stamps[rows.start - shared + 1 : rows.stop]
    period = stamps // round(shared * features.interval_s * 1e9)
    earlier = np.arange(len(period)) - np.searchsorted(period, period)
    return np.asarray(np.maximum(shared - 1 - earlier, 0)[shared - 1 :], np.int64)
