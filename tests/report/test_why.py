import numpy as np
import pytest

from runner.console.results import summary_of
from runner.report.figures import day_chart
from runner.report.pages import run_page
from tests.report.records import words

POOL = [
    {"name": "CL.csv", "bars": 9000, "text": "CL.csv: 9,000 bars"},
    {"name": "GC.csv", "bars": 0, "text": "GC.csv: none"},
]


def searched(result, *trials):
    """`result` with a pool, and a trial for each share, width and loss."""
    first = result["trials"][0]
    own = [
        first | {"number": n, "params": {"pool_share": share, "width": width}, "objective": loss}
        for n, (share, width, loss) in enumerate(trials)
    ]
    best = min(own, key=lambda trial: trial["objective"])["number"]
    return result | {"trials": own, "best_trial": best, "searched": [], "pool": POOL}


@pytest.mark.parametrize(
    ("trials", "said"),
    [
        (
            [(0.5, 8, 1.98e-4), (0.0, 8, 2e-4), (0.0, 16, 2.1e-4)],
            "The same settings scored 1.98 bp on validation with it and 2 bp without, so it "
            "lowered the loss by 1.00%. The model used the pool.",
        ),
        (
            [(0.5, 8, 2.1e-4), (0.0, 8, 2e-4)],
            "so it raised the loss by 5.00%. The model did without the pool.",
        ),
        ([(0.5, 8, 1e-4), (0.0, 16, 2e-4)], "9,000 bars of 1 market. The model used the pool."),
    ],
)
def test_the_page_and_the_summary_say_what_the_pool_added(trained, trials, said):
    result = searched(trained, *trials) | {"cost_usd": 0.0}
    assert f"{said} CL.csv: 9,000 bars GC.csv: none" in words(run_page(result))
    assert said in dict(summary_of(result))["Pool"]


def test_the_inputs_are_listed_by_their_effect(trained):
    effects = {"noise": -0.0004, "range": 0.0031, "rhythm": 0.0125, "tick": 0.0}
    text = words(run_page(trained | {"input_effects": effects}))
    assert "Which inputs mattered rhythm 1.25% range 0.31% How much" in text
    assert "The other 2 mattered less" in text
    assert "None made a difference" in words(run_page(trained | {"input_effects": {"a": 0.0}}))


def test_the_day_is_the_tests_last_and_its_range_fits_the_calibration(trained):
    day, coverage = trained["forecast_day"], trained["test"]["coverage"]["model"]
    assert (
        trained["test"]["start"] <= day["stamps"][0] < day["stamps"][-1] <= trained["test"]["end"]
    )
    low, high, outcomes = np.array([day["q10"], day["q90"], day["outcomes"]])
    inside = ((low <= outcomes) & (outcomes <= high)).mean()
    assert inside == pytest.approx(coverage[2] - coverage[0], abs=0.05)
    band, outside, within = day_chart(day, 1e4).series
    assert within.name == f"Inside, {inside:.0%}"
    assert len(band.points) == 2 * (len(outside.points) + len(within.points)) == 2 * len(low)


def test_a_result_of_an_earlier_release_has_none_of_this(trained):
    new = ("pool", "input_effects", "forecast_day")
    old = {key: value for key, value in trained.items() if key not in new} | {"cost_usd": 0.0}
    assert "Behind the forecast" in run_page(trained)
    assert "Behind the forecast" not in run_page(old) and "Pool" not in dict(summary_of(old))
