"""TFT beside pytorch-forecasting. Both go without dropout, which is slow on a CPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from pytorch_forecasting import QuantileLoss, TemporalFusionTransformer, TimeSeriesDataSet
from pytorch_forecasting.data import TorchNormalizer
from torch import Tensor, nn

from benchmarks.models.timing import CPU, race
from benchmarks.presets import preset
from runner.market.dataset import Dataset
from runner.market.features import BUILT_IN as FEATURES
from runner.market.formulas import CLOCK
from runner.models import QUANTILES, Forecaster, Inputs, Settings, register
from runner.models.tft import EMBEDDING, GRID, to_levels
from runner.space import Point
from runner.train.forecasts import Windows
from runner.train.registry import build

_CASE: Point = {"hidden": 32, "heads": 4, "lookback": 60, "batch": 64, "dropout": 0.0}
NAMES = FEATURES.names
_LEADS = 5


def _dataset(values: np.ndarray, target: np.ndarray, lookback: int) -> TimeSeriesDataSet:
    frame = pd.DataFrame(values, columns=NAMES).assign(y=target, t=range(len(values)), series=0)
    return TimeSeriesDataSet(
        frame,
        time_idx="t",
        target="y",
        group_ids=["series"],
        max_encoder_length=lookback,
        max_prediction_length=_LEADS,
        time_varying_known_reals=list(CLOCK),
        time_varying_unknown_reals=[name for name in NAMES if name not in CLOCK],
        target_normalizer=TorchNormalizer("identity"),
        scalers=dict.fromkeys(NAMES),
    )


@register("tft_peer")
class Peer(Forecaster):
    def __init__(self, settings: Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.body = TemporalFusionTransformer.from_dataset(
            _dataset(np.zeros((300, len(NAMES))), np.zeros(300), self.lookback),
            hidden_size=settings["hidden"],
            attention_head_size=settings["heads"],
            hidden_continuous_size=EMBEDDING,
            dropout=0.0,
            time_varying_reals_encoder=list(NAMES),
            loss=QuantileLoss(list(QUANTILES)),
        )
        nn.init.zeros_(self.body.output_layer.weight)
        nn.init.zeros_(self.body.output_layer.bias)

    def forward(self, past: Tensor, future: Tensor) -> Tensor:
        order, batch = [NAMES.index(name) for name in self.body.hparams.x_reals], len(past)
        future = F.pad(future, (len(NAMES) - len(CLOCK), 0))
        inputs = {"target_scale": torch.tensor([[0.0, 1.0]]).expand(batch, 2)}
        for part, values in (("encoder", past), ("decoder", future)):
            inputs[f"{part}_cont"] = values[..., order]
            inputs[f"{part}_cat"] = values[..., :0].long()
            inputs[f"{part}_lengths"] = torch.full((batch,), values.shape[1])
        return self.body(inputs).prediction


@torch.no_grad()
def parity(dataset: Dataset) -> float:
    """The largest difference in outputs, given the same weights and the same rounded inputs."""
    model = preset("tft")
    settings = model.params | _CASE
    peer = Peer(settings, Inputs(len(NAMES), len(CLOCK), _LEADS)).eval()
    for weight in peer.parameters():
        weight.add_(0.1 * torch.randn_like(weight))  # so that no gain is 1 and no bias 0
    ours = build(model, settings, dataset.horizon).eval()
    ours.load_state_dict(_translate(peer.body))
    windows = Windows(dataset.features, dataset.horizon, 60, CPU)
    cut = windows.cut(windows.rows(torch.arange(1000, 9000, 500)))
    past, future = (to_levels(values) / GRID for values in cut)
    return float((ours(past, future) - peer(past, future)).abs().max())


def _translate(peer: Any) -> dict[str, Tensor]:
    """The peer's weights under our names. Its static contexts are constants, and become biases."""
    nothing = torch.zeros(1, peer.hparams.hidden_size)
    attention, scalers = peer.multihead_attn, [peer.prescalers[name] for name in NAMES]
    starts = (peer.static_context_initial_hidden_lstm, peer.static_context_initial_cell_lstm)
    weights = {
        "slope": torch.stack([scaler.weight[:, 0] for scaler in scalers]),
        "offset": torch.stack([scaler.bias for scaler in scalers]),
        "start": torch.cat([start(nothing) for start in starts]),
        "attention.query.weight": torch.cat([layer.weight for layer in attention.q_layers]),
        "attention.query.bias": torch.cat([layer.bias for layer in attention.q_layers]),
        "attention.key": torch.stack([layer.weight for layer in attention.k_layers]),
    }
    groups = {
        "encoder": peer.lstm_encoder.state_dict(),
        "decoder": peer.lstm_decoder.state_dict(),
        "after_lstm.gate": peer.post_lstm_gate_encoder.fc.state_dict(),
        "after_lstm.norm": peer.post_lstm_add_norm_encoder.norm.state_dict(),
        "enrich": _residual(peer.static_enrichment, peer.static_context_enrichment(nothing)),
        "attention.value": attention.v_layer.state_dict(),
        "attention.out": attention.w_h.state_dict(),
        "after_attention": _renamed(peer.post_attn_gate_norm),
        "feed_forward": _residual(peer.pos_wise_ff),
        "before_output": _renamed(peer.pre_output_gate_norm),
        "quantiles": peer.output_layer.state_dict(),
    }
    context = peer.static_context_variable_selection(nothing)
    for part, selection, names in (
        ("past", peer.encoder_variable_selection, NAMES),
        ("future", peer.decoder_variable_selection, CLOCK),
    ):
        each = [_residual(selection.single_variable_grns[name]) for name in names]
        groups[f"{part}.each"] = {key: torch.stack([one[key] for one in each]) for key in each[0]}
        groups[f"{part}.mix"] = _residual(selection.flattened_grn, context)
    return weights | {f"{g}.{key}": w for g, named in groups.items() for key, w in named.items()}


def _renamed(module: nn.Module) -> dict[str, Tensor]:
    names = {"fc1": "first", "fc2": "second", "resample_norm": "stretch", "gate_norm": "last"}
    names |= {"glu.fc": "gate", "add_norm.norm": "norm"}
    weights = module.state_dict()
    for theirs, ours in names.items():
        weights = {key.replace(theirs, ours): weight for key, weight in weights.items()}
    return weights


def _residual(module: nn.Module, context: Tensor | None = None) -> dict[str, Tensor]:
    weights = _renamed(module)
    if context is not None:
        weights["first.bias"] = weights["first.bias"] + weights.pop("context.weight") @ context[0]
    return weights


def speed(dataset: Dataset) -> Iterator[tuple[str, dict[str, float]]]:
    peer = Peer(_CASE, Inputs(len(NAMES), len(CLOCK), _LEADS)).body
    optimiser = torch.optim.AdamW(peer.parameters(), 1e-3, fused=True)
    target = dataset.returns / dataset.features.volatility
    theirs = _dataset(dataset.features.values, target, int(_CASE["lookback"]))
    batches = iter(theirs.to_dataloader(train=True, batch_size=_CASE["batch"]))
    loaded = next(batches)

    def learn(inputs: dict[str, Tensor], outcomes: tuple[Tensor, None]) -> None:
        optimiser.zero_grad()
        peer.loss.loss(peer(inputs).prediction, outcomes[0]).mean().backward()  # no Lightning
        nn.utils.clip_grad_norm_(peer.parameters(), 1.0, foreach=True)
        optimiser.step()

    peers = {"peer": lambda: learn(*next(batches)), "peer without loading": lambda: learn(*loaded)}
    yield "hidden 32, encoder 60", race("tft", _CASE, dataset, peers, rounds=15)
