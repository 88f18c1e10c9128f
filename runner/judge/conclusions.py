"""The verdict on a whole job: its folds and seeds together, with all looks at their period."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from runner.judge.spec import JudgeSpec
from runner.judge.verdict import TOO_GOOD, Verdict, decide, is_too_good, on_forecasts
from runner.result import Judgement, Result, Scores


def pool(results: Sequence[Result], looks: int, suspects: Sequence[str] = ()) -> Verdict:
    """One verdict on several runs: the mean of the seeds, on one fold after the other.

    Seeds share their test bars, so they steady the figure but add no days to the test.
    """
    folds: dict[str, list[Result]] = {}
    for result in results:
        folds.setdefault(_test(result)["start"], []).append(result)
    by_fold = ([result["block_profits"] for result in seeds] for seeds in folds.values())
    profits = [fmean(block) for seeds in by_fold for block in zip(*seeds, strict=True)]
    days = sum(_test(seeds[0])["days"] for seeds in folds.values())
    return decide(profits, days, looks, results[0].get("features", ()), suspects)


def conclude(
    results: Sequence[Result],
    spec: JudgeSpec,
    looks: int,
    fresh: bool = False,
    suspects: Sequence[str] = (),
) -> Judgement | None:
    """The verdict that replaces the first run's own; None if that one stands.

    A run that is not `fresh` keeps its original count of looks, unless judge.looks is set. It may
    have finished under a release that did not find its `suspects`.
    """
    first, several = results[0], len(results) > 1
    if first["test"] is None:
        return None
    if not several and (looks if fresh else spec.looks) in (None, first["looks"]):
        if all(each in first["verdict_text"] for each in suspects):
            return None
        looks = first["looks"]
    over = f" (Folds: {spec.folds}; seeds on each: {spec.seeds}.)" if several else ""
    verdict = pool(results, looks, suspects)
    verdict = replace(verdict, sentence=verdict.sentence + over)
    return judgement(verdict, _test(first), looks, first["synthetic"])


def _test(result: Result) -> Scores:
    assert result["test"] is not None
    return result["test"]


def judgement(verdict: Verdict, test: Scores, looks: int, synthetic: bool) -> Judgement:
    """A verdict as a result holds it, with a sentence on the forecasts if there are any."""
    too_good = not synthetic and is_too_good(test)
    return {
        "verdict": verdict.verdict,
        "verdict_text": " ".join([verdict.sentence, *[TOO_GOOD] * too_good]),
        "clear_loss": verdict.clear_loss,
        "too_good": too_good,
        "forecast_text": on_forecasts(test, looks) if "pinball" in test else None,
        "looks": looks,
    }
