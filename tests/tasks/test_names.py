"""What a name tells about a product, and what it must not."""

import io

import pytest
from rich.console import Console

import runner
from runner.console.output import Output
from runner.errors import InputError
from tests.drive import ONCE, TOY, bars_file, spotswarm
from tests.ingest.exports import as_csv, make_bars, save


def test_a_model_refuses_a_file_that_is_named_after_another_product(folder):
    es = bars_file("ES_1m.parquet")
    result = spotswarm(*TOY, "dataset=es", es, *ONCE, "output=json").record
    save(folder, as_csv(make_bars(1000)), "NQ_1m.csv")
    predict = (*TOY, "task=predict", f"run={result['run_id']}", "dataset.path=NQ_1m.csv")

    refused = spotswarm(*predict)
    assert refused.code == 2 and "trained on ES" in refused.err
    assert spotswarm(*predict, "dataset.symbol=ES").code == 0
    with pytest.raises(InputError, match="bars of NQ"):
        runner.load(result["bundle"]).predict(runner.read_bars("NQ_1m.csv"))


def test_a_name_suggests_the_terms_and_does_not_set_them(folder):
    found = {}
    for name in ("ES_1m.csv", "bars.csv"):
        save(folder, as_csv(make_bars(100)), name)
        found[name] = spotswarm("task=inspect", f"dataset.path={name}", "output=json").record
    assert found["ES_1m.csv"]["sha256"] == found["bars.csv"]["sha256"]
    assert any("add dataset=es" in warning for warning in found["ES_1m.csv"]["warnings"])
    assert "Did you mean ES_1m.csv?" in spotswarm("task=inspect", "dataset.path=ES_m.csv").err


@pytest.mark.parametrize("override", ["dataset=MES", "gpu=rtx4080"])
def test_another_product_is_not_taken_for_a_misspelling(override):
    answer = spotswarm(override)
    assert answer.code == 2 and "Choose from" in answer.err and "Did you mean" not in answer.err


def test_a_terminal_gets_whole_words_paths_and_commands():
    out, path, command = Output(), "/a" * 30, "To stop it: spotswarm task=cancel run=swarm-1a2b3c4d"
    out.progress = Console(file=io.StringIO(), force_terminal=True, width=20, highlight=False)
    out.note(f"Could not read the file at {path} just now.\n{command}")
    lines = out.progress.file.getvalue().splitlines()
    assert lines == ["Could not read the", "file at", path, "just now.", command]
