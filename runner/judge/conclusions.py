"""The verdict on a whole job: its folds and seeds together, with all looks at their period."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from runner.judge.spec import JudgeSpec
from runner.judge.verdict import Verdict, decide, on_forecasts
from runner.result import Judgement, Result, Scores


def pool(results: Sequence[Result], looks: int) -> Verdict:
    """One verdict on several runs: the mean of the seeds, on one fold after the other.

    Seeds share their test bars, so they steady the figure but add no days to the test.
    """
    folds: dict[str, list[Result]] = {}
    for result in results:
        folds.setdefault(result["test"]["start"], []).append(result)
    by_fold = ([result["block_profits"] for result in seeds] for seeds in folds.values())
    profits = [fmean(block) for seeds in by_fold for block in zip(*seeds, strict=True)]
    return decide(profits, sum(seeds[0]["test"]["days"] for seeds in folds.values()), looks)


def conclude(results: Sequence[Result], spec: JudgeSpec, looks: int) -> Judgement | None:
    """The verdict that replaces the first run's own; None if that one stands."""
    first, several = results[0], len(results) > 1
    if not several and spec.looks in (None, first["looks"]):
        return None
    over = f" (Folds: {spec.folds}; seeds on each: {spec.seeds}.)" if several else ""
    verdict = pool(results, looks)
    return judgement(replace(verdict, sentence=verdict.sentence + over), first["test"], looks)


def judgement(verdict: Verdict, test: Scores, looks: int) -> Judgement:
    """A verdict as a result holds it, with a sentence on the forecasts if there are any."""
    return {
        "verdict": verdict.verdict,
        "verdict_text": verdict.sentence,
        "forecast_text": on_forecasts(test, looks) if "pinball" in test else None,
        "looks": looks,
    }
