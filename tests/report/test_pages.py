import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

from runner.report.charts import ticks
from runner.report.importance import importance
from runner.report.pages import backtest_page, run_page, sweep_page
from tests.drive import need
from tests.report.records import backtest, follow_up, traded

HOSTILE = '<img src=x onerror="alert(1)"><script>alert(2)</script>\''
QUIET = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def pages(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    result = traded(trained, -123456.0, **follow_up(trained, HOSTILE, HOSTILE))
    result |= {"instrument": HOSTILE, "warnings": [HOSTILE], "device": HOSTILE}
    result["withheld"] = result["live"]["showing"]
    result["refit"]["fault"] = result["trades"]["zone"] = HOSTILE
    trial = result["trials"][0]
    trial = trial | {"params": trial["params"] | {HOSTILE: HOSTILE}}
    result["trials"] = [trial] + [
        trial | {"number": n, "objective": n, "status": "pruned", "error": HOSTILE}
        for n in range(1, 9)
    ]
    rentals = [{"label": HOSTILE, "began": 0, "ended": 60, "outcome": "preempted", "usd": 0.5}]
    links, headline = ["a run.html"] * 2, result["verdict_text"]
    for name, text in {
        "a run": run_page(result, rentals),
        "sweep": sweep_page([result, traded(trained)], links, [HOSTILE]),
        "folds": sweep_page([result, traded(trained, day=10)], links, headline=headline),
        "backtest": backtest_page(backtest(result, in_sample=False)),
    }.items():
        (folder / f"{name}.html").write_text(text, encoding="utf-8")
    return folder


@pytest.mark.parametrize("width", [1200, 360])
def test_the_pages_open_offline_and_users_text_stays_text(pages, width):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need("chromium"), args=QUIET)
        page = browser.new_page(offline=True, viewport={"width": width, "height": 800})
        trouble, requests = [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda request: requests.append(request.url))

        def check():
            assert page.inner_text("h1").startswith("No evidence of an edge")
            assert HOSTILE in page.inner_text("main")
            assert page.locator("img, script").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= width

        for name in ("backtest", "folds", "sweep"):
            page.goto((pages / f"{name}.html").as_uri())
            check()
        page.click("table a")
        page.wait_for_url("**/a%20run.html")
        check()
        assert page.locator("svg").count() == 9
        assert {"Variable weights", "Which settings mattered"} <= {
            *page.locator("h3").all_inner_texts()
        }
        assert "preempted" in page.inner_text("main")
        assert trouble == [] and [url[:5] for url in requests] == ["file:"] * 4


@given(
    st.floats(-1e9, 1e9).map(lambda x: round(x, 6)), st.floats(0, 1e9).map(lambda x: round(x, 6))
)
def test_ticks_enclose_the_range(low, span):
    marks = ticks(low, low + span)
    slack = 1e-9 * max(abs(low), span)
    assert 2 <= len(marks) <= 8 and marks[0] <= low + slack and low + span - slack <= marks[-1]


def test_the_setting_that_decides_the_score_comes_first():
    trials = [
        {"params": {"noise": n * 7 % 11, "x": n, "kind": "ab"[n % 2]}, "objective": (n - 14) ** 2}
        for n in range(30)
    ]
    shares = importance(trials, ["noise", "x", "kind"])
    assert next(iter(shares)) == "x" and shares["x"] > 0.8 and shares["noise"] < 0.1
    assert importance(trials[:5], ["x"]) == {}
