import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from runner.judge.conclusions import pool
from runner.judge.evidence import in_blocks, t_test
from runner.judge.looks import Look, count_looks, note_look, read_looks
from runner.judge.verdict import decide, on_forecasts


def with_t(t, count=60):
    """Block profits whose t statistic is `t`."""
    noise = stats.zscore(np.random.default_rng(0).normal(size=count), ddof=1)
    return (100 * (noise + t / np.sqrt(count))).tolist()


@given(st.lists(st.integers(-99, 99), min_size=1, max_size=300), st.integers(1, 50))
def test_blocks_leave_nothing_out(values, size):
    blocks = in_blocks(values, size)
    assert blocks.sum() == sum(values) and len(blocks) == max(1, len(values) // size)


def test_the_evidence_is_students_t():
    blocks = np.array(with_t(1.7))
    evidence = t_test(blocks)
    assert evidence.p_value == pytest.approx(stats.ttest_1samp(blocks, 0, alternative="greater")[1])
    low = stats.ttest_1samp(blocks, 0).confidence_interval().low
    assert (evidence.ratio - evidence.margin) * blocks.std(ddof=1) == pytest.approx(low)


@pytest.mark.parametrize(
    ("profits", "looks", "verdict", "words"),
    [
        (with_t(2.5), 1, "edge", "more than luck"),
        (with_t(2.5), 10, "no_edge", "with 10 runs judged"),
        (with_t(4.0), 10, "edge", "with 10 runs judged"),
        (with_t(1.5), 1, "no_edge", "luck could explain"),
        (with_t(-3.0), 1, "no_edge", "lost $2,324"),
        (with_t(9.0, count=10), 1, "no_edge", "too short"),
        ([0.0] * 59 + [1e6], 1, "no_edge", "luck could explain"),
        ([0.0] * 60, 1, "no_edge", "no trade"),
    ],
)
def test_verdicts(profits, looks, verdict, words):
    decided = decide(profits, 5, looks)
    assert decided.verdict == verdict and words in decided.sentence


def test_an_edge_names_the_columns_that_it_rests_on_and_a_suspect_takes_it_away():
    assert "rests on" not in decide(with_t(4), 5, 1).sentence
    honest = decide(with_t(4), 5, 1, ["ofi", "gap"])
    assert honest.verdict == "edge" and "rests on your own 'ofi' and 'gap'" in honest.sentence
    for t in (4, 1, -4):
        named = decide(with_t(t), 5, 1, ["ofi"], ["It may leak."])
        assert named.verdict == "no_edge" and named.sentence.endswith(". It may leak.")


def test_folds_add_evidence_and_seeds_do_not():
    def result(start):
        return {"test": {"start": start, "days": 5}, "block_profits": with_t(1.6)}

    assert pool([result("a")] * 4, 1).verdict == "no_edge"
    folds = pool([result("a"), result("b")], 1)
    assert folds.verdict == "edge" and "10 test days" in folds.sentence


def test_the_forecast_sentence_names_each_baseline():
    test = {"p_values": {"unconditional": 0.001, "ewma": 0.3, "linear": 0.999}}
    assert on_forecasts(test, 1).endswith(
        "better than unconditional quantiles; not clearly different from EWMA volatility; "
        "worse than a linear model."
    )


def test_looks_count_where_periods_overlap(store):
    def look(run, start, end, trials=30, synthetic=False):
        return Look(
            run, trials, f"2025-01-{start}T00:00:00Z", f"2025-01-{end}T00:00:00Z", synthetic
        )

    ours = look("ra", 10, 20)
    others = [look("ra", 10, 20, trials=6), look("rb", 19, 25), look("rc", 21, 25)]
    for each in (ours, *others, look("rd", 10, 20, synthetic=True)):
        note_look(store, each)
    assert count_looks(ours, read_looks(store)) == 3
