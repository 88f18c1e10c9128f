import pytest

from runner.report.figures import folds_chart
from runner.report.pages import sweep_page
from runner.report.sweep import folds_of, together
from tests.report.records import follow_up, traded, words


def text_of(results, **options):
    return words(sweep_page(results, ["run.html"] * len(results), **options))


def test_folds_are_stitched_in_order_of_time_and_their_seeds_averaged(trained):
    runs = [traded(trained, *each) for each in ((100, 10), (300, 10), (-900, 0), (1900, 0))]
    first, second = folds = folds_of(runs)
    curve = first.equity["usd"]["model"] + second.equity["usd"]["model"]
    assert [curve[at] for at in (0, 9, 10, 19)] == [0, 500, 500, 700]
    chart = folds_chart(folds)
    assert chart.dividers == [chart.series[-1].points[10][0]]
    text = text_of(runs, headline="Pooled.")
    assert "2025-03-01 2025-03-10 $500 -$900 $1,900 2025-03-11 2025-03-20 $200 $100 $300" in text
    assert "All folds $700" in text and "together" not in text


def test_instruments_add_up_and_rivals_on_one_are_averaged(trained):
    jobs = (("ES", 900, 0), ("ES", 2700, 0), ("CL", -450, 5))
    runs = [traded(trained, usd, day, instrument=name) for name, usd, day in jobs]
    total = together("abc", runs).total()
    assert total[57][1] == pytest.approx(400)  # after two days, before CL has begun
    assert total[-1][1] == pytest.approx(1350)
    text = text_of(runs)
    assert "ES (mean of 2) 2025-03-01 2025-03-10 $1,800 CL" in text and "Total $1,350" in text
    assert "their mean and not their sum" in text
    assert "at once only from 2025-03-06 to 2025-03-10" in text


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"instrument": "ES"}, "rivals on one instrument"),
        ({"instrument": "CL", "day": 20}, "no time in common"),
        ({"instrument": "CL", "synthetic": False}, "some of the bars are synthetic"),
    ],
)
def test_what_is_no_portfolio_is_not_added_up(trained, other, reason):
    text = text_of([traded(trained, instrument="ES"), traded(trained, **other)])
    assert reason in text and "Total" not in text


@pytest.mark.parametrize("instruments", [2, 8])
def test_more_runs_than_colours_are_all_drawn(trained, instruments):
    runs = [traded(trained, instrument=f"I{n % instruments}") for n in range(8)]
    page = sweep_page(runs, ["run.html"] * 8).partition("<h2>Runs")[0]
    assert page.count("<polyline") == 9


def test_a_sweep_opens_with_each_live_model_once(trained):
    es, cl = follow_up(trained), follow_up(trained, "cl", "It has lost $5.")
    cl |= {"promoted": False, "promotion_text": "It did not beat cl."}
    unjudged = traded(trained) | {"test": None, "equity": None, "verdict": None}
    text = text_of([traded(trained, **es), traded(trained, **es), traded(trained, **cl), unjudged])
    assert text.startswith(
        "The live models, since their promotion es · It has made $700 since. cl · It has lost $5."
    )
    assert "promoted Promoted as es." in text and "not promoted It did not beat cl." in text


def test_a_program_without_positions_counts_neither_for_nor_against_an_edge(trained):
    unjudged = traded(trained) | {"test": None, "equity": None, "verdict": None}
    text = text_of([traded(trained), unjudged, unjudged])
    assert "in any of 1 judged run. 2 runs gave no positions to judge." in text
    assert "No evidence" not in text_of([unjudged, unjudged])
