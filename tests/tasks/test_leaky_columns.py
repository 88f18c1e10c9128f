"""What a suspect column, and an honest one, does to each command."""

from unittest.mock import patch

import pytest

import runner
from tests.columns import frame_with_flow, saved
from tests.drive import spotswarm

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore::UserWarning")]
FLOW = ("dataset.features=[flow]", "output=json")
LEARNS = ("model=mamba2", "search=none", "search.threads=1", "train.epochs=2", "dataset.horizon=2")
NAMED = "'flow' may hold the future"


def test_a_suspect_takes_the_edge_and_the_promotion_even_from_a_run_that_had_finished():
    job = (*LEARNS, *saved(frame_with_flow(24_000, edge=0.5)), *FLOW)
    with patch("runner.ingest.leaks.find_leaks", lambda *_: ()):
        before = spotswarm(*job).record
    assert before["verdict"] == "edge" and "rests on your own 'flow'" in before["verdict_text"]

    after = spotswarm(*job, "promote=true").record
    assert (after["run_id"], after["verdict"]) == (before["run_id"], "no_edge")
    assert NAMED in after["verdict_text"] and "a leak could explain" in after["verdict_text"]
    assert not after["promoted"] and "suspect" in after["promotion_text"]


def test_a_backtest_keeps_the_suspects_of_its_model_and_prediction_checks_nothing():
    frame = frame_with_flow(16_000, edge=0.5)
    run = spotswarm(*LEARNS, *saved(frame[:10_000]), *FLOW).record["run_id"]
    later = (f"run={run}", saved(frame[10_000:], "later.parquet")[0], "output=json")
    with patch("runner.ingest.leaks.find_leaks", return_value=()) as check:
        assert spotswarm("task=predict", *later).code == 0
        assert runner.load(run).predict(frame) and runner.read_bars(frame, features="flow")
        check.assert_not_called()
        backtest = spotswarm("task=backtest", *later).record
        check.assert_called_once()
    assert backtest["verdict"] == "no_edge" and "a leak could explain" in backtest["verdict_text"]


def test_inspect_names_a_suspect():
    answer = spotswarm("task=inspect", *saved(frame_with_flow(4000, edge=0.5)), *FLOW)
    assert any(NAMED in text for text in answer.record["warnings"])
