import json
import sys

import torch

from benchmarks.gpu_check import __main__ as gpu_check
from runner.models.registry import BUILT_IN
from tests.drive import ROOT, spawned

ABSENT = "hydra omegaconf pydantic ray sky rich boto3 cryptography databento_dbn tensorboardX"


def test_it_says_when_there_is_no_gpu(monkeypatch, capsys):
    monkeypatch.setattr(gpu_check, "best_device", lambda: torch.device("cpu"))
    assert gpu_check.main([]) == 0
    said, last = capsys.readouterr().out.splitlines()
    assert "no CUDA GPU" in said and json.loads(last) == {"gpu": None}


def test_every_part_can_be_rehearsed_on_the_cpu_without_ray_or_hydra(tmp_path, monkeypatch):
    # Through a start-up file, so that its child processes lack them too.
    hiding = f"import sys; sys.modules.update(dict.fromkeys({ABSENT.split()}))"
    (tmp_path / "sitecustomize.py").write_text(hiding)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    answer = spawned(
        "--device=cpu", command=[sys.executable, "-m", "benchmarks.gpu_check"], cwd=ROOT
    )

    assert answer.code == 0, answer.out + answer.err
    result = json.loads(answer.out.splitlines()[-1])
    assert (result["gpu"], result["failed"]) == (None, [])
    for figures in map(result.get, BUILT_IN):
        rates = figures["steps_per_s"]
        assert figures["gradient_error"] == 0 < figures["peak_mb"] and rates["core"] > 0
        assert rates["eager"].keys() == rates["graphs"].keys() == {"1", "2"}
    assert result["search"]["trials"] == 4 and result["search"]["times_core"] > 0
    assert result["resume"]["resumed_trials"] > 0 == result["resume"]["objective_error"]
    assert result["large"]["ms"] > 0


def test_a_fault_fails_the_check():
    assert gpu_check.is_faulty("tft", {"gradient_error": float("nan")})
    assert gpu_check.is_faulty("large", {"fallback": "it reads a tensor's value"})
    assert gpu_check.is_faulty("resume", {"resumed_trials": 0, "objective_error": 0})
