"""A run's id follows the declared version of a built-in model, and not the text of its files."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from runner.config.composer import Composer
from runner.models import Forecaster
from runner.models.registry import BUILT_IN, PRESETS
from runner.runs import run_id
from runner.train.registry import build, inputs_of
from runner.train.source import VERSIONS, source_digest
from runner.train.spec import ModelSpec
from tests.drive import ROOT
from tests.learning import BASIC, basic_market, run, small

# For each model: the start of its version, its run's id with the default settings, and what
# `computed` gives at that version.
RECORDED = {
    "mamba2": ("2d0ba46a", "r7433c30ea8c", [0.000200589, 0.0379725, 0.0358578, 0.0220509]),
    "tft": ("0053f4ef", "r5d0e3a8d068", [0.000120748, 0.0051634, 0.00372856, 0.00491619]),
    "dqn": ("22adbc5c", "r2153441f848", [0.285918, 0.0155963, 0.00958622, 0.0252633]),
    "ppo": ("b6d47788", "rcd62f223d55", [1.15786, 0.153052, 0.0717487, 0.162602]),
    "mamba2_large": ("a4175f09", "r4174d5b9990", [0.000167607, 0.00896258, 0.00889996, 0.00942234]),
}
RAISE = (
    "{} computes something else than before. In train/source.py, raise its version and that of "
    "each file that you changed. Then record the new values here."
)


def computed(name):
    """The last loss of a short training, and the trained network's outputs on fixed inputs."""
    model, inputs = small(name), inputs_of(5, BASIC)
    outcome = run(model, dataset=basic_market())
    network = build(model, model.params, 5, BASIC).eval()
    network.load_state_dict(outcome.weights)
    shapes = [(64, inputs.observed)]
    if isinstance(network, Forecaster):
        shapes = [(64, network.lookback, inputs.features), (64, inputs.leads, inputs.known)]
    waves = [torch.arange(torch.Size(shape).numel()).sin().view(shape) for shape in shapes]
    outputs = network(*waves).flatten(0, -2)
    return [outcome.epochs[-1].loss, *outputs.std(0).tolist()]


@pytest.mark.parametrize("name", BUILT_IN + PRESETS)
def test_a_model_computes_what_its_version_did(name):
    version, _, values = RECORDED[name]
    assert VERSIONS[name][:8] == version, "Record the new version's values here."
    assert computed(name) == pytest.approx(values, rel=1e-4), RAISE.format(name)


@pytest.mark.parametrize("name", BUILT_IN + PRESETS)
def test_a_built_in_model_keeps_its_run_id_also_with_a_copy_of_its_yaml(name, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / f"model/{name}.yaml").write_text((ROOT / f"conf/model/{name}.yaml").read_text())
    for composer in (Composer(), Composer(str(tmp_path))):
        released = ("trading.require_evidence=false", "dataset.feature_set=basic")
        (job,) = composer.jobs([f"model={name}", *released])
        assert run_id(job, "bars") == RECORDED[name][1]


def test_every_file_has_a_version():
    assert VERSIONS.keys() == {file.stem for file in (ROOT / "models").glob("[a-z]*.py")}


def test_a_program_keeps_its_digest_also_under_the_name_of_a_built_in_model():
    assert source_digest(ModelSpec("trainer", command=("x",))).startswith("e3b0c442")
    assert source_digest(ModelSpec("ppo", command=("x",))) == VERSIONS["ppo"]


@pytest.mark.parametrize(
    ("line", "follows"),
    [
        ("", set()),
        ("from runner.models.ssd import ssd", {"ssd"}),
        ("import runner.models.tft", {"tft"}),
        ("from runner.models import Agent, ppo", {"ppo"}),
        ("from runner.models import (\n    dqn,\n    gating,\n)\ntft = 1", {"dqn", "gating"}),
    ],
)
def test_an_own_network_follows_its_files_and_the_versions_that_they_import(line, follows):
    model = replace(small("gru"), modules={"layers.py": line})
    before, moved = source_digest(model), set()
    assert source_digest(replace(model, modules={"layers.py": f"{line}\n# edited"})) != before
    for name in VERSIONS:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(VERSIONS, name, "raised")
            moved |= {name} if source_digest(model) != before else set()
    assert moved == {"adam", "base"} | follows


def test_a_digest_needs_no_torch():
    script = (
        "import sys; from benchmarks import presets; from runner.train import source;"
        "print(source.source_digest(presets.preset('tft')), 'torch' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said.split() == [VERSIONS["tft"], "False"]
