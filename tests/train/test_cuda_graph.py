"""The CUDA path, where there is a GPU. `./just gpu-check` goes further."""

from dataclasses import replace

import pytest
import torch

from runner.models.registry import BUILT_IN
from runner.train.device import best_device
from runner.train.loop import train
from runner.train.spec import TrainSpec
from tests.learning import small, small_market


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU here")
@pytest.mark.parametrize("name", [*BUILT_IN, "gru"])
def test_a_cuda_graph_learns_what_eager_steps_do(name):
    model, spec, reasons = small(name), TrainSpec(1, 10), []
    options = {"seed": 0, "device": best_device(), "on_fallback": reasons.append}
    eager, graphed = (
        train(model, model.params, small_market(), replace(spec, engine=engine), **options)
        for engine in ("eager", "auto")
    )
    assert reasons == []
    assert graphed.epochs[0].loss == pytest.approx(eager.epochs[0].loss, rel=1e-2, abs=1e-4)
