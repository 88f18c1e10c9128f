"""Models and short trainings for the tests on the mock."""

from dataclasses import replace

from benchmarks.presets import preset
from runner.models.registry import BUILT_IN
from runner.train.loop import train
from runner.train.spec import TrainSpec
from tests.learning import EXAMPLE, small_market

RECURRENT = {
    "gru": "nn.GRU(",
    "lstm": "nn.LSTM(",
    "rnn": "nn.RNN(",
    "stacked_lstm": "(lambda *sizes, **options: nn.LSTM(*sizes, num_layers=2, **options))(",
}
MODELS = (*BUILT_IN, "mamba2_large", *RECURRENT)
SHORT = TrainSpec(epochs=2, steps_per_epoch=10)


def model_named(name):
    """With its default settings."""
    return edited_gru("nn.GRU(", RECURRENT[name]) if name in RECURRENT else preset(name)


def edited_gru(old, new):
    model = preset("gru", EXAMPLE)
    assert old in model.code
    return replace(model, code="import torch\n" + model.code.replace(old, new))


def gru_with(line):
    """The example model, with one more line before its output."""
    return edited_gru("        forecast: ", f"        {line}\n        forecast: ")


def fallbacks_of(model, device, spec=SHORT, dataset=None, **options):
    """Train it to its end, and say why it trained eagerly."""
    reasons = []
    options |= {"seed": 0, "device": device, "on_fallback": reasons.append}
    assert train(model, model.params, dataset or small_market(), spec, **options).status == "done"
    return " ".join(reasons)
