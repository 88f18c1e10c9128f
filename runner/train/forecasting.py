"""How every forecaster learns: pinball loss on windows drawn from the training part."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from runner.errors import InputError
from runner.market.dataset import Dataset
from runner.market.positions import with_memory
from runner.market.profit import pinball
from runner.market.tensors import coin_flips, on_device
from runner.models.adam import Adam
from runner.models.base import QUANTILES, Figures, Forecaster, Settings
from runner.space import POOL_SHARE
from runner.train.forecasts import Forecasts, Windows
from runner.train.learner import Learner, Scalars
from runner.train.rule import best_merit

_CLIP = 1.0
_POOL_PASSES = 2
_AVERAGED_STEPS = 200
_FEWEST_SCORED = 16  # windows at once
_GPU_SCORED_BARS = 2**15  # at once, by a small network, whose time goes into launching kernels
_SMALL_NETWORK = 500_000  # weights


class Forecasting(Learner[Forecaster]):
    def __init__(
        self, network: Forecaster, settings: Settings, dataset: Dataset, device: torch.device
    ) -> None:
        super().__init__(network, _AVERAGED_STEPS, device)
        self._dataset, self._device = dataset, device
        self._batch = int(settings["batch"])
        self._parts = 1
        if device.type == "cpu" and network.cached_bars:
            wanted = -(-self._batch * network.lookback // network.cached_bars)
            self._parts = min(wanted, self._batch)
        self._dropout = float(settings.get("input_dropout", 0.0))
        self._mirror = bool(settings.get("mirror", False)) and dataset.can_mirror
        decay = settings.get("weight_decay", 0.0)
        self.optimiser = Adam(network.parameters(), clip=_CLIP, decay=decay)
        # A window that forecasts once covers the bars up to its last lead.
        covered = network.lookback if network.every_bar else len(dataset.multiples)
        self.bars_per_step = self._batch * covered

        self._share = float(settings.get(POOL_SHARE, 0.0))
        pool = dataset.pool if self._share else None
        learnt, shape = pool or dataset, (dataset.horizon, network.lookback, device)
        self._windows = Windows(learnt.features, *shape)
        self._targets = on_device(learnt.targets, device)
        self._unit = on_device(learnt.features.unit, device)
        self._pooled_rows = on_device(pool.rows, device) if pool else None
        self.pooled_bars = int(_POOL_PASSES * len(pool.rows)) if pool else 0
        self._multiples = torch.tensor(dataset.multiples, device=device)
        self._quantiles = torch.tensor(QUANTILES, device=device)
        train = dataset.splits.train
        self._usual = float(dataset.features.unit[train.start : train.stop].mean())
        rows = dataset.splits.validation
        self._scored = dataset.scored() if dataset.metric == "loss" else slice(None)
        rows = rows if dataset.metric == "loss" else with_memory(rows)
        windows = Windows(dataset.features, *shape) if pool else self._windows
        how = (dataset.multiples[-1], rows, self._windows_at_once(), self._scored)
        self._validation = Forecasts(self.average, windows, *how)

    def step(self, scalars: Scalars) -> Figures:
        self.optimiser.rate = scalars.rate
        train = self._dataset.splits.train
        ends = torch.randint(train.start, train.stop, (self._batch,), device=self._device)
        if (rows := self._pooled_rows) is not None:
            others = rows[torch.randint(len(rows), ends.shape, device=self._device)]
            luck = torch.rand(ends.shape, device=self._device)
            ends = torch.where(luck < scalars.pooled * self._share, others, ends)
        loss = ends.new_zeros((), dtype=torch.float32)
        for part in ends.tensor_split(self._parts):
            share = self.loss(part) * (len(part) / self._batch)
            share.backward()
            loss += share.detach()
        norm = self.optimiser.step()
        self._update_average(scalars.average_weight)
        return {"loss": loss * self._usual, "gradient_norm": norm}

    def loss(self, ends: Tensor) -> Tensor:
        """Pinball loss on the windows that end at these rows, as a share of the usual unit."""
        rows = self._windows.rows(ends)
        past, future = self._windows.cut(rows)
        signs = coin_flips(len(ends), self._device)[:, None] if self._mirror else None
        if signs is not None:
            past[..., : self._dataset.feature_set.signed] *= signs[..., None]
        corrections = self.network(F.dropout(past, self._dropout), future)  # (batch, n, 3)
        self._check(corrections, len(ends))
        if self.network.every_bar:
            targets, unit = self._targets[:, -1][rows], self._unit[rows]
            multiples = self._multiples[-1]
        else:
            leads = corrections.shape[1]
            targets, unit = self._targets[ends, -leads:], self._unit[ends, None]
            multiples = self._multiples[-leads:]
        if signs is not None:
            targets = targets * signs
        miss = targets[..., None] - unit[..., None] * (multiples + corrections)
        if self._dataset.target:
            miss = torch.where(targets[..., None].isnan(), 0, miss)
        loss: Tensor = (miss * (self._quantiles - (miss < 0).float())).mean() / self._usual
        return loss

    def start_validation(self) -> Callable[[], float]:
        self._validation.queue()
        return self._score

    def _score(self) -> float:
        dataset, quantiles = self._dataset, self._validation.quantiles()
        if dataset.metric == "loss":
            outcomes = dataset.outcomes(dataset.splits.validation)[self._scored]
            return float(pinball(quantiles, outcomes).mean())
        return 0.0 - best_merit(dataset, quantiles)

    def _windows_at_once(self) -> int:
        """How many windows a validation takes at once."""
        if self._device.type != "cuda":
            # Without gradients, twice the windows need no more memory than a step.
            return max(2 * self._batch // self._parts, _FEWEST_SCORED)
        if sum(weight.numel() for weight in self.network.parameters()) <= _SMALL_NETWORK:
            return max(_GPU_SCORED_BARS // self.network.lookback, _FEWEST_SCORED)
        # A graph keeps its step's memory, so the first, eager validation comes on top.
        return max(self._batch // 2, _FEWEST_SCORED)

    def _check(self, output: Tensor, batch: int) -> None:
        counts = (self.network.lookback,) if self.network.every_bar else (1, len(self._multiples))
        shapes = [(batch, count, len(QUANTILES)) for count in counts]
        if output.shape not in shapes:
            raise InputError(
                f"{type(self.network).__name__}.forward returned the shape {tuple(output.shape)}. "
                f"It must be {' or '.join(map(str, shapes))}."
            )
