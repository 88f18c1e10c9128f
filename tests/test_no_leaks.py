"""Nothing that is learnt, chosen or predicted depends on later bars."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import runner
from runner.market.sample import generate_bars
from runner.market.splits import split
from tests.drive import BRIEF, MODELS, spotswarm

COUNT = 3000
TEST = split(COUNT, 5).test


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A search of each model on two files that differ in their test part alone."""
    folder = tmp_path_factory.mktemp("leaks")
    bars, other = generate_bars(COUNT, edge=0.5), generate_bars(COUNT, seed=1)
    tables = [bars.table.slice(0, TEST.start), other.table.slice(TEST.start)]
    changed = replace(bars, table=pa.concat_tables(tables))
    for name, each in (("a", bars), ("b", changed)):
        (folder / f"{name}.parquet").write_bytes(each.to_parquet())
    answer = spotswarm(
        "-m",
        f"model={','.join(MODELS)}",
        f"dataset.path={folder}/a.parquet,{folder}/b.parquet",
        *(*BRIEF, "search.trials=3", "search.parallel=1", f"store={folder}", "output=json"),
    )
    assert answer.code == 0, answer.err
    return answer.records, bars, changed


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.known_failure("microsoft/qlib 770", "sktime/pytorch-forecasting 1112")
def test_the_test_bars_change_neither_weights_nor_choices_nor_earlier_predictions(swept, model):
    records, bars, changed = swept
    first, second = (record for record in records if record["model"] == model)
    assert first["test"] != second["test"]
    assert first["weights_sha256"] == second["weights_sha256"]
    assert first["best_trial"] == second["best_trial"]
    for key in ("params", "objective"):
        assert [t[key] for t in first["trials"]] == [t[key] for t in second["trials"]]
    facts = [Path(record["bundle"], "model.json").read_bytes() for record in (first, second)]
    assert facts[0] == facts[1]  # the scaler and the position rule too

    predictor = runner.load(first["bundle"])
    earlier = TEST.start - predictor.bars_needed + 1
    before, after = (predictor.predict(each.to_table()) for each in (bars, changed))
    assert before.slice(0, earlier).equals(after.slice(0, earlier))

    # The backtest traded what a user gets from the whole file.
    held = np.concatenate([[0], before["position"].slice(earlier, len(TEST)), [0]])
    sides = np.abs(np.diff(held)).sum()
    moves = np.diff(bars.column("open"))[TEST.start + 1 : TEST.stop + 1]
    assert first["test"]["net_pnl_usd"] == 50 * (held[1:-1] * moves).sum() - 15 * sides
