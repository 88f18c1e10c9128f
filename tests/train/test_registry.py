from dataclasses import replace

import pytest

from benchmarks.presets import preset
from runner.config.composer import Composer
from runner.errors import InputError
from runner.models.registry import BUILT_IN
from runner.train.registry import build, check_model
from runner.train.source import source_digest
from runner.train.spec import TrainSpec
from tests.learning import EXAMPLE, run, small

GRU = small("gru")


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_setting_has_limits_and_every_default_lies_in_the_search_space(name):
    model = preset(name)
    assert model.limits.keys() == model.params.keys()
    assert all(model.params[key] in dimension for key, dimension in model.space.items())


@pytest.mark.parametrize("name", [*BUILT_IN, "gru"])
def test_the_benchmarks_read_a_models_file_as_the_command_line_does(name):
    (job,) = Composer(str(EXAMPLE.parent)).jobs([f"model={name}"])
    assert job.model == preset(name, EXAMPLE if name == "gru" else None)


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_a_share_may_be_typed_as_a_whole_number(name):
    whole, decimal = (run(small(name, discount=one, smoothing=one)) for one in (1, 1.0))
    assert whole.epochs == decimal.epochs


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_smallest_possible_settings_train(name):
    limits = preset(name).limits
    least = {key: int(d.low) for key, d in limits.items() if d.integer}
    assert run(small(name, **least), TrainSpec(1, 2)).status == "done"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"name": "nothing", "code": None}, "no model nothing.*mamba2, tft"),
        ({"code": "import torch\n1 / 0"}, "gru.py failed at line 2: ZeroDivisionError"),
        ({"code": "def broken(:"}, "SyntaxError"),
        ({"code": "import torch"}, "registers no model"),
        ({"code": GRU.code.replace('"gru"', '"tft"')}, "tft is a built-in model"),
        ({"code": GRU.code.replace("(Forecaster)", "(nn.Module)")}, "must derive from"),
        ({"params": {}, "space": {}, "limits": {}, "memory": ()}, "Add learning_rate, lookback"),
    ],
)
def test_a_broken_model_is_refused_with_the_cause(changes, words):
    check_model(GRU)
    with pytest.raises(InputError, match=words):
        check_model(replace(GRU, **changes))


def test_a_number_in_quotes_is_refused_as_that():
    with pytest.raises(InputError, match="from 1 to 1024, without quotes"):
        small("gru", width="32")


def test_a_wrong_output_and_a_long_lookback_are_refused():
    with pytest.raises(InputError, match=r"must be \(32, 8, 3\)"):
        run(replace(GRU, code=GRU.code.replace("return forecast", "return forecast[:, -1]")))
    with pytest.raises(InputError, match="1 to 256 bars"):
        run(small("gru", lookback=257))


def test_an_edited_file_replaces_the_model_and_changes_the_digest():
    edited = replace(GRU, code=GRU.code.replace("nn.GRU", "nn.LSTM"))
    kinds = [type(build(m, m.params, 5).gru).__name__ for m in (GRU, edited, GRU)]
    assert kinds == ["GRU", "LSTM", "GRU"]
    assert len({source_digest(m) for m in (GRU, edited, *map(preset, BUILT_IN))}) == 6


def test_the_manual_shows_the_example_as_it_is():
    manual = (EXAMPLE.parents[2] / "docs" / "own-model.md").read_text()
    assert all((EXAMPLE / name).read_text() in manual for name in ("gru.py", "gru.yaml"))
