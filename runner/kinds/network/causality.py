"""Finds by experiment whether a model's output for a bar depends on anything but earlier bars."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from runner.errors import InputError
from runner.kinds.network.predictor import NetworkPredictor
from runner.kinds.network.probe import made_up_inputs
from runner.market.bars import Bars, iso
from runner.market.features import FeatureSet
from runner.market.spec import DatasetSpec
from runner.models.base import Forecaster, Inputs, Network
from runner.train.device import private_randomness
from runner.train.registry import build, check_model, inputs_of, is_forecaster
from runner.train.spec import ModelSpec

_ROWS = 3  # of a batch
_CUTS = 6  # places in a window after which the bars are changed
_SINGLE_BARS = 12
_ROUNDING = 1e-5  # of the largest output. A model may compute in single precision.
_NOISE = 0.1


def require_causal_design(model: ModelSpec, spec: DatasetSpec) -> None:
    """Before a search, test the untrained network at its defaults and at each other choice."""
    check_model(model)
    if spec.target and not is_forecaster(model):
        raise InputError(
            f"{model.name} learns from profit and forecasts nothing, so it cannot have "
            "dataset.target. Leave that out, or use a forecaster such as mamba2."
        )
    horizon, features = spec.horizon, FeatureSet.asked_by(spec)
    choices = (
        {name: choice}
        for name, dimension in model.space.items()
        for choice in dimension.choices or ()
        if choice != model.params[name]
    )
    for change in ({}, *choices):
        with private_randomness(torch.device("cpu")), torch.no_grad():
            torch.default_generator.manual_seed(0)
            try:
                network = build(model, model.params | change, horizon, features).double().eval()
                # A last layer that starts at zero would hide everything behind it.
                for weight in network.parameters():
                    inputs = weight.shape[-1:].numel()
                    weight.add_(torch.randn_like(weight), alpha=_NOISE / inputs**0.5)
                leak = find_leak(network, inputs_of(horizon, features))
            except Exception:
                continue  # the trials themselves will say what is wrong
        if leak:
            settings = "".join(f" with {name}={value}" for name, value in change.items())
            raise _refusal(model.name + settings, leak)


def require_causal_weights(
    predictor: NetworkPredictor, bars: Bars, rows: range, whole: pa.Table
) -> None:
    """After a search, test the trained network. `whole` has its predictions for all `rows`."""
    name, table, needed = predictor.facts["model"], bars.to_table(), predictor.bars_needed
    if leak := find_leak(predictor.network, predictor.inputs):
        raise _refusal(f"{name}, as trained,", leak)
    for row in np.unique(np.linspace(0, len(rows) - 1, _SINGLE_BARS).astype(int)).tolist():
        alone = predictor.predict(table.slice(rows[row] - needed + 1, needed))
        live, tested = (
            torch.tensor([each[column][n].as_py() for column in whole.column_names[1:]])
            for each, n in ((alone, 0), (whole, row))
        )
        if live[0] != tested[0] or _differ(live[1:], tested[1:]):
            raise _refusal(
                f"{name}, as trained,",
                f"its prediction for {iso(bars.stamps()[rows[row]])} is not the backtest's when "
                "that bar is the last one, as it is in trading. With every_bar = True, `future` "
                "belongs to the window's last bar alone",
            )


@torch.no_grad()
def find_leak(network: Network, sizes: Inputs) -> str | None:
    """How a network in evaluation mode breaks causality; None if it is not seen to."""
    inputs, others = (made_up_inputs(network, sizes, _ROWS, variant) for variant in (0, 1))
    outputs = network(*inputs)
    if _differ(network(*inputs), outputs):
        return (
            "the same bars give another output each time. Keep no state between calls, and draw "
            "random numbers only while self.training is true"
        )
    for row in range(_ROWS):
        mixed = [other.clone() for other in others]
        for part, own in zip(mixed, inputs, strict=True):
            part[row] = own[row]
        if _differ(network(*mixed)[row], outputs[row]):
            return (
                "changing other rows of a batch, which hold later bars, changes its output. Look "
                "for a mean, a norm or a layer over the first dimension, as without batch_first"
            )
    if not isinstance(network, Forecaster) or outputs.shape[1] != network.lookback:
        return None
    cuts = np.linspace(1, network.lookback - 1, _CUTS).astype(int) if network.every_bar else ()
    for cut in sorted({int(cut) for cut in cuts} - {0}):
        past = torch.cat([inputs[0][:, :cut], others[0][:, cut:]], 1)
        if _differ(network(past, inputs[1])[:, :cut], outputs[:, :cut]):
            return (
                "changing later bars of a window changes its forecast from an earlier one. Look "
                "for a bidirectional layer, attention without a causal mask, padding on both "
                "sides, or a mean or a norm over time"
            )
    return None


def _differ(one: Tensor, other: Tensor) -> bool:
    return bool(one.numel() and (one - other).abs().max() > _ROUNDING * other.abs().max())


def _refusal(model: str, leak: str) -> InputError:
    return InputError(
        f"The model {model} is not causal: {leak}.\nIts backtest would say nothing about trading, "
        "so it gets no verdict. Correct its code, then repeat the command."
    )
