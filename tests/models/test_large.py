from dataclasses import replace

import pytest
import torch

from benchmarks.memory import measure_peak
from benchmarks.presets import preset
from runner.hardware import GB
from runner.models.mamba2_large import LargeMamba2
from runner.search.sizing import Machine, pack
from runner.search.spec import SearchSpec
from runner.train.registry import build
from tests.learning import BASIC, CPU, small, small_market

LARGE = preset("mamba2_large")


def test_a_trial_needs_about_six_gigabytes_and_two_fit_on_sixteen(monkeypatch):
    monkeypatch.setattr("runner.models.mamba2._CACHED", 2**40)  # a whole batch, as a GPU takes it
    dataset = small_market()
    dataset = replace(dataset, splits=replace(dataset.splits, validation=range(2500, 2501)))
    # The peak rises evenly with the batch and the layers, so small trials give the whole one's.
    settings = [LARGE.params | {"batch": batch, "layers": 2} for batch in (3, 4)]
    three, four = (measure_peak(LARGE, each, dataset, CPU) / GB for each in settings)
    measured = (four + (four - three) * (LARGE.params["batch"] - 4)) * LARGE.params["layers"] / 2
    planned = LARGE.peak_bytes(LARGE.largest_params(), 180_000) / GB
    assert measured == pytest.approx(planned, rel=0.3) and 5.5 < planned < 6.5
    fitting = [pack(planned, Machine(4, 32, (gb,)), SearchSpec(), shared=True) for gb in (16, 24)]
    assert [packing.parallel for packing in fitting] == [2, 3]


def test_bf16_gives_nearly_the_gradient_of_full_precision(monkeypatch):
    model, gradients = small("mamba2_large", lookback=100, layers=2), []
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr(LargeMamba2, "block_dtype", lambda *_, dtype=dtype: dtype)
        torch.manual_seed(0)
        network = build(model, model.params, 5, BASIC)
        torch.nn.init.normal_(network.quantiles.weight)
        network(torch.randn(2, 100, 16), None).square().mean().backward()
        gradients.append(torch.cat([weight.grad.flatten() for weight in network.parameters()]))
    assert 0 < (gradients[1] - gradients[0]).norm() < 0.03 * gradients[0].norm()


@pytest.mark.parametrize(
    ("major", "training", "wanted", "dtype"),
    [
        (8, True, True, torch.bfloat16),
        (7, True, True, torch.float32),
        (9, False, True, torch.float32),
        (9, True, False, torch.float32),
    ],
)
def test_bf16_is_only_for_training_on_a_card_that_has_it(
    monkeypatch, major, training, wanted, dtype
):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (major, 0))
    model = small("mamba2_large", bf16=wanted)
    on_a_card = type("Past", (), {"is_cuda": True, "device": "cuda", "dtype": torch.float32})
    assert build(model, model.params, 5).train(training).block_dtype(on_a_card) == dtype
