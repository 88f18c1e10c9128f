import json

import pytest
import torch
from torch.overrides import TorchFunctionMode

from benchmarks import gpu_check
from runner.models.registry import BUILT_IN
from runner.train.device import measure_peak, tensor_cores
from runner.train.learner import make_learner
from runner.train.presets import preset
from tests.learning import CPU, EXAMPLE, small, small_market


class OnlyMeta(TorchFunctionMode):
    """Meta tensors have no values, so reading one fails. This refuses tensors made elsewhere."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        for tensor in (*args, result):
            if isinstance(tensor, torch.Tensor) and tensor.ndim:
                assert tensor.is_meta, f"{func} met a tensor on the {tensor.device}"
        return result


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_step_stays_on_its_device_and_reads_nothing_back(name):
    model = small(name, episode_bars=2, passes=1, layers=1, lookback=3 if name == "tft" else 70)
    learner = make_learner(model, model.params, small_market(), torch.device("meta"))
    with OnlyMeta():
        figures = learner.step(0, 0.0)
    assert all(tensor.is_meta for tensor in (*figures.values(), *learner.state().values()))


def test_that_check_catches_a_stray_tensor_and_a_read():
    with OnlyMeta():
        with pytest.raises(AssertionError, match="cpu"):
            torch.arange(3)
        with pytest.raises(RuntimeError, match="meta"):
            torch.ones((), device="meta").item()


@pytest.mark.parametrize("name", [*BUILT_IN, "gru"])
@pytest.mark.parametrize("corner", ["default", "largest"])
def test_the_memory_formula_covers_the_real_peak_without_doubling_it(name, corner):
    model, prepared = preset(name, EXAMPLE if name == "gru" else None), small_market()
    params = model.params if corner == "default" else model.largest_params()
    peak = measure_peak(model, params, prepared, CPU)
    assert 1 <= model.peak_bytes(params, len(prepared)) / peak <= 2


def test_tf32_is_switched_on_only_for_the_while():
    before = torch.backends.cuda.matmul.allow_tf32
    with tensor_cores(not before):
        assert torch.backends.cuda.matmul.allow_tf32 != before
    assert torch.backends.cuda.matmul.allow_tf32 == before


def test_the_gpu_check_says_when_there_is_no_gpu(monkeypatch, capsys):
    monkeypatch.setattr(gpu_check, "best_device", lambda: CPU)
    assert gpu_check.main([]) == 0
    said, last = capsys.readouterr().out.splitlines()
    assert "no GPU" in said and json.loads(last) == {"gpu": None}


def test_the_gpu_check_can_be_rehearsed_on_the_cpu(monkeypatch, capsys):
    monkeypatch.setattr(gpu_check, "market", small_market)
    monkeypatch.setattr(gpu_check, "preset", small)
    assert gpu_check.main(["--device=cpu", "--packed=1", "--seconds=0.01"]) == 0
    result = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert result["gpu"] is None
    assert all(result[name]["gradient_error"] == 0 < result[name]["peak_mb"] for name in BUILT_IN)
