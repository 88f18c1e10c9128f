"""A network's part of an export: its graph, from the features on, and its weights by name."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from runner.kinds.network.plain import exportable, to_onnx
from runner.kinds.network.predictor import NetworkPredictor
from runner.kinds.portable.features import Rows
from runner.kinds.portable.graph import Value, join
from runner.kinds.portable.model import HELD, Core
from runner.market.clock import DAY_S
from runner.market.dataset import leads_of
from runner.market.formulas import CLOCK_CYCLES
from runner.market.positions import MEMORY
from runner.models.base import ACTIONS, Forecaster
from runner.models.perceptron import Perceptron


def cores(predictor: NetworkPredictor) -> list[Core]:
    """The ways to write the network as a graph, the quickest first."""
    if not isinstance(predictor.network, Forecaster):
        return [partial(_choices, predictor)]
    shares = (True, False) if predictor.network.every_bar else (False,)
    return [partial(_corrections, predictor, share) for share in shares]


def _corrections(predictor: NetworkPredictor, share: bool, rows: Rows) -> Value:
    """As `train/forecasts.py` makes them.

    With `share`, a window that serves several rows is computed once. That needs a network which
    can be exported for any number of windows.
    """
    network, facts, graph = predictor.network, predictor.facts, rows.values.graph
    assert isinstance(network, Forecaster)
    lookback, sizes = network.lookback, predictor.inputs
    wanted = np.arange(rows.count - MEMORY, rows.count)
    ahead = graph.constant(np.zeros(MEMORY))
    if network.every_bar:
        ahead = _bars_to_window_end(rows, wanted, max(lookback // 2, 1), facts["interval_s"])
    ends, window = ahead + wanted, graph.constant(np.arange(MEMORY))
    if share:
        ends, window = _distinct(ends)
    windows = (ends.new_axis(1) + np.arange(1 - lookback, 1)).at_most(rows.count - 1)

    leads = [lead * facts["interval_s"] / DAY_S % 1 for lead in leads_of(facts["horizon"])]
    turns = (2 * np.pi * torch.tensor(CLOCK_CYCLES)).numpy()
    clock = rows.clock.take(ends.at_most(rows.count - 1)).to(np.float64).new_axis(1)
    angles: Any = (clock + np.array(leads, np.float32)).new_axis(2) * turns
    future = join([np.sin(angles), np.cos(angles)], -1).to(np.float32)

    examples = {
        "values": torch.zeros(rows.count, sizes.features),
        "rows": torch.zeros(MEMORY, lookback, dtype=torch.int64),
        "future": torch.zeros(MEMORY, sizes.leads, sizes.known),
    }
    module = exportable(network, sizes.known)
    each = module(*examples.values()).shape[1]  # forecasts from one window
    exported = to_onnx(module, examples, ("rows", "future") if share else ())
    outputs = graph.call(exported, values=rows.values, rows=windows, future=future)
    return outputs.reshape(-1, 3).take(window * each + (each - 1) - ahead)


def _bars_to_window_end(rows: Rows, wanted: np.ndarray, shared: int, interval_s: float) -> Value:
    graph = rows.stamps.graph
    if shared == 1:
        return graph.constant(np.zeros(MEMORY))
    period = rows.stamps / round(shared * interval_s * 1e9)
    before = period.take(graph.constant(wanted[:, None] - np.arange(1, shared)))
    same = before.equals(period[-MEMORY:].new_axis(1)).to(np.float32)
    return graph.constant(shared - 1) - (same @ np.ones((shared - 1, 1))).reshape(-1).to(np.int64)


def _distinct(ends: Value) -> tuple[Value, Value]:
    """The distinct values of a rising series, and each row's place among them."""
    graph = ends.graph
    is_new = join([graph.constant([True], bool), ends[1:] > ends[:-1]], 0)
    first = graph.op("NonZero", is_new, dtype=np.int64)[0]
    places = is_new.to(np.float32).new_axis(0) @ np.triu(np.ones((MEMORY, MEMORY)))
    return ends.take(first), places[0].to(np.int64) - 1


def _choices(predictor: NetworkPredictor, rows: Rows) -> Value:
    graph, sizes = rows.values.graph, predictor.inputs
    thrice = rows.values.take(graph.constant(np.arange(MEMORY).repeat(ACTIONS)))
    observations = join([thrice, thrice.like(np.tile(HELD, MEMORY)[:, None])], 1)
    example = {"observations": torch.zeros(MEMORY * ACTIONS, sizes.observed)}
    exported = to_onnx(exportable(predictor.network, sizes.known), example)
    scores = graph.call(exported, observations=observations)
    return scores.apply("ArgMax", dtype=np.int64, axis=1, keepdims=0).reshape(MEMORY, ACTIONS) - 1


def named_weights(predictor: NetworkPredictor) -> Iterator[tuple[str, Tensor]]:
    """In single precision, and with each layer of an agent's perceptron apart."""
    network = predictor.network
    for name, tensor in network.state_dict().items():
        owner, _, last = name.rpartition(".")
        tensor = tensor.float() if tensor.is_floating_point() else tensor
        if last == "weights" and isinstance(module := network.get_submodule(owner), Perceptron):
            for number, (matrix, bias) in enumerate(module.layers(tensor)):
                yield f"{owner}.{number}.weight", matrix.clone()
                yield f"{owner}.{number}.bias", bias.flatten().clone()
        else:
            yield name, tensor.contiguous().clone()
