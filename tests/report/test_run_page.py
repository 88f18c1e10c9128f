import pytest

from runner.report.figures import hour_chart
from runner.report.pages import backtest_page, run_page
from tests.report.records import TRADES, backtest, follow_up, traded, words


def test_the_trades_are_counted_as_a_trader_counts_them(trained):
    text = words(run_page(traded(trained)))
    assert "Gross profit $3,000 Costs $1,200 Net profit $1,800 Trades 40 Hit rate 55%" in text
    assert "Long 30 60% $2,100 $70 Short 10 40% -$300 -$30 Both 40 55% $1,800 $45" in text
    assert "hour of the day in America/Chicago" in text


def test_each_hours_bar_stands_on_zero_above_its_label():
    chart = hour_chart(TRADES)
    losses, gains = chart.series
    (nine, top), (ten, bottom) = gains.points[9], losses.points[0]
    assert (nine, "09") in chart.x_ticks and nine < ten
    assert chart.zero - top == pytest.approx(4 * (bottom - chart.zero), abs=0.5) and top < bottom


def test_a_model_that_never_traded_gets_one_sentence(trained):
    text = words(run_page(trained | {"test": trained["test"] | {"sides": 0}}))
    assert "It never traded" in text and "Hit rate" not in text and "Drawdown" not in text


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"rule": {"enter": 0.08, "leave": 0.0}}, "above 0.08, and short when it is below -0.08."),
        ({"rule": {"enter": 0.08, "leave": 0.0}}, "falls to 0, and a short when it rises to 0."),
        ({"rule": {"enter": 0.08, "leave": -0.04}}, "to -0.04, and a short when it rises to 0.04"),
        ({"rule": {"enter": None, "leave": 0.0}}, "Stay flat on every bar"),
        ({"rule": None}, "its policy chooses"),
        ({"rule": None, "score": "program"}, "The program chooses"),
        ({"trading": {"hours": "08:30-15:00", "session": None}}, "only within 08:30-15:00"),
        ({"trading": {"hours": None, "session": "17:00-16:00"}}, "flat over the breaks"),
        ({"trading": {"hours": None, "session": None}}, "overnight and over weekends"),
        ({"ensemble": [1e-4, 2e-4]}, "averages 2 seeds"),
        ({"ensemble": [1e-4, 2e-4]}, "1 bp; 2 bp."),
        (
            {"refit": {"last_trained_bar": "2025-03-10T15:59:00Z", "fault": "it diverged"}},
            "2025-03-10 15:59 UTC failed its check: it diverged.",
        ),
        (
            {"refit": {"last_trained_bar": "2025-03-10T15:59", "fault": None, "agreement": 0.9}},
            "holds the judged model's position on 90% of the test bars",
        ),
    ],
)
def test_the_model_is_described_in_plain_view(trained, keys, said):
    assert said in words(run_page(traded(trained, **keys)).partition("<details>")[0])


def test_the_winning_settings_are_the_best_trials(trained):
    trials = [
        trained["trials"][0] | {"number": n, "params": {"width": 8 << n, "mirror": True}}
        for n in range(2)
    ]
    text = words(run_page(trained | {"trials": trials, "best_trial": 1, "searched": ["width"]}))
    assert "The winning settings mirror true width * 16 Those of trial 1." in text


def test_the_week_opens_with_the_live_model_and_compares_it(trained):
    keys = follow_up(trained)
    text = words(run_page(traded(trained, **keys)))
    opening, _, rest = text.partition(trained["verdict_text"])
    assert opening.startswith("The live model, since its promotion It has made $700 since.")
    assert "Gross profit $1,900 Costs $1,200 Net profit $700" in opening
    assert rest.startswith(" Promoted as es. Refitted on bars up to 2025-03-10 15:59 UTC.")
    assert "Run rnew rold" in rest and "Net profit $1,800 $700" in rest and "stands in" in rest
    keys["live"]["showing"], keys["rivals"]["by_parent"] = None, False
    text = words(run_page(traded(trained, **keys)))
    assert "It has made $700 since. es · run rold" in text and "stands in" not in text


def test_a_result_of_an_earlier_release_claims_no_rule(trained):
    later = ("trades", "rule", "trading", "ensemble", "score", "features", "stays_flat")
    text = words(run_page({k: v for k, v in traded(trained).items() if k not in later}))
    assert "Net profit $1,800" in text and "The rule" not in text and "Hit rate" not in text


@pytest.mark.parametrize("in_sample", [False, True])
def test_a_backtest_says_what_the_model_had_learnt_from(trained, in_sample):
    text = words(backtest_page(backtest(traded(trained), in_sample)))
    assert "Learnt from 2025-02-01 00:00 2025-02-28 00:00 1,000 $9,000" in text
    assert ("every figure on this page flatters it" in text) == in_sample
    assert ("New to it 2025-03-01" in text) != in_sample
    assert "Gross profit $3,000" in text and "Pinball loss" in text
