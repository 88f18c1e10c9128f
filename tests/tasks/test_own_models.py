"""Own models and columns, written as people write them, through the commands that use them."""

import pytest

import runner
from runner.models import registry
from tests.columns import TERMS, frame_with_flow
from tests.drive import ONCE, spotswarm

CODE = """
from torch import nn

from runner.models import Forecaster, register


@register("{name}")
class Net(Forecaster):
    def __init__(self, settings, inputs):
        super().__init__(settings, inputs)
        self.first = nn.utils.weight_norm(nn.Conv1d(inputs.features, 8, 3))
        self.last = nn.Linear(8, 3)

    def forward(self, past, future):
        return self.last(self.first(past.mT).mT[:, -1:].relu())
"""
YAML = "name: {name}\nparams: {{lookback: 8, batch: 16, learning_rate: 5.0e-3}}\n"
COLUMNS = ("BB(20,2)", "[/x] <b>", "a.b", "return", "symbol")


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
def test_the_config_folder_alone_opens_a_stored_model(folder, monkeypatch):
    (folder / "mine/model").mkdir(parents=True)
    for suffix, text in (("py", CODE), ("yaml", YAML)):
        (folder / f"mine/model/normed.{suffix}").write_text(text.format(name="normed"))
    frame = frame_with_flow(3000)
    frame = frame.assign(**{name: frame.flow.shift(n) for n, name in enumerate(COLUMNS)})
    frame.to_parquet("bars.parquet")
    features = f"dataset.features={','.join(COLUMNS)}"
    result = runner.run(
        f"model=normed {features}", *ONCE, *TERMS, bars="bars.parquet", config_dir="mine"
    )
    assert result.model.own_features == COLUMNS and "[/x] &lt;b&gt;" in result.report.read_text()
    for task in ("export", "predict", "refit"):
        monkeypatch.delitem(registry._KINDS, "normed")  # as in a new process
        assert "never holds code" in spotswarm(task, f"run={result.run_id}").err
        answer = spotswarm("--config-dir", "mine", task, f"run={result.run_id}")
        assert answer.code == 0, answer.err
    assert "BB(20,2)" in (folder / "export/model.md").read_text()
