import json
from pathlib import Path

import pytest

from runner.config.composer import Composer
from runner.kinds.program.scores import Curve
from runner.train.spec import ModelSpec
from tests.drive import ROOT, spotswarm, without_ray
from tests.program.projects import program

REPORTED = ROOT.parent / "shared/data/reported"
LOSS = r"val_loss=(\S+)"


def curve_of(lines, earlier=(), **keys):
    curve = Curve(ModelSpec("p", command=("p",), **keys), list(earlier))
    curve.read(lines)
    return curve


def scores(*args, **keys):
    curve = curve_of(*args, **keys)
    assert not curve.unreadable and not curve.diverged
    return [epoch.objective for epoch in curve.epochs]


def as_json(*pairs, **more):
    return [json.dumps({"epoch": n, "objective": score, **more}) for n, score in pairs]


def test_json_is_found_among_other_text():
    others = ["objective: 1", '{"objective": "low"}', "[1]", 'xgb {"objective": null}']
    assert (
        scores([*others, 'config: {"objective": "infonce"}', '{"params": {"objective": 3}}']) == []
    )
    around = ['40%|##  | {"objective": 0.5, "loss": nan}', '{"objective": 0.25}  60%|###']
    assert scores(around) == [0.5, 0.25]
    for line in ('{"objective": .05}', '{"objective": "0.1"}'):
        assert "is not JSON" in curve_of([line]).unreadable
    for word in ("NaN", "nan", "-inf", "null", "Infinity", "1e999"):
        assert curve_of([f'{{"objective": {word}}}']).diverged


def test_a_pattern_reads_numbers_as_logs_write_them():
    texts = ("inf", "N/A", "None,step=0", "0.5,", "-1.5e-3]", "Some(0.25)", "7.", "0.125,0.3")
    lines = [f"train_loss=9 val_loss={text}" for text in texts]
    assert scores(lines, score=LOSS) == [0.5, -1.5e-3, 0.25, 7, 0.125]
    assert scores(["best_val_loss=1 val_loss=2"], score=LOSS) == [2]
    assert "several" in curve_of(["train_loss=1 val_loss=2"], score=r"loss=(\S+)").unreadable
    assert scores(["val_loss=2"], score=LOSS, maximize=True) == [-2]
    assert curve_of(["val_loss=NaN"], score=LOSS).diverged


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (LOSS, "val_loss=1,234.5"),
        (LOSS, "val_loss=0,5"),
        (r"=([\d.]+)", "val_loss=1.5e-05"),
        (r"=(\d+)", "val_loss=0.25"),
        (r"sharpe\D*([\d.]+)", "sharpe: -1.5"),
        (r".*(\d+\.\d+)", "loss 12.5"),
    ],
)
def test_part_of_a_number_is_never_taken_for_the_score(pattern, text):
    assert "must match all of it" in curve_of([text], score=pattern).unreadable


def test_folds_count_on_and_a_resumed_program_replaces_what_it_repeats():
    folds = curve_of([*as_json((1, 5), (2, 2), fold=0), *as_json((1, 9), (2, 6), fold=1)])
    assert [epoch.objective for epoch in folds.epochs] == [5, 2, 9, 6]
    assert scores(as_json((2, 7), (3, 8), fold=1), folds.epochs) == [5, 2, 9, 7, 8]
    assert scores(as_json((1, 4), fold=0), folds.epochs) == [4]
    assert scores(as_json((1, 3), fold=2), folds.epochs) == [5, 2, 9, 6, 3]
    for line in ("Epoch {}/9: val_loss={}", "{:.0s}val_loss={}"):
        lines = [line.format(str(n), 9 - n) for n in (1, 2, 3)]
        before = curve_of(lines[:2], score=LOSS).epochs
        assert scores(lines, before, score=LOSS) == [8, 7, 6]  # it began again
        assert scores(lines[2:], before, score=LOSS) == [8, 7, 6]


def test_a_restart_without_epochs_keeps_no_score_of_weights_that_are_gone():
    before = curve_of(["val_loss=0.9", "val_loss=0.1"], score=LOSS).epochs
    assert scores(["val_loss=0.91", "val_loss=0.6"], before, score=LOSS) == [0.91, 0.6]


def test_equal_scores_of_different_epochs_all_count():
    assert scores(["\r40%", *["val_loss=1"] * 3], score=LOSS) == [1, 1, 1]
    shown = [(0, 5), (1, 5), (1, 5), (2, 5), (2, 5), (2, 4), (3, 4)]
    assert scores([f"\rEpoch {n}: val_loss={v}" for n, v in shown], score=LOSS) == [5, 5, 4]


def test_the_score_of_lightnings_sanity_check_is_no_epochs():
    shown = [(0, 0, 1), (0, 9, 1), (0, 9, 3), (1, 0, 3), (1, 9, 2)]
    lines = [f"\rEpoch {n}/4 ━━ {step}/9 0:00:02 val_loss={v}" for n, step, v in shown]
    assert scores(lines, score=LOSS) == [3, 2] == scores(lines[2:], score=LOSS)


def test_scores_in_colour_on_stderr_and_in_a_bar_count_once_each(bars):
    script = r"""for v in 0.75 0.25 0.5; do for n in 1 2 3; do
    printf '\r%s| \033[1mval_loss\033[0m=\033[32m%s\033[0m]' $n $v >&2; done; done; echo w > $1/w"""
    answer = spotswarm(*program(script, "{dir}", score=LOSS, maximize=True), bars)
    (trial,) = answer.record["trials"]
    assert (trial["epochs"], trial["objective"]) == (3, -0.75)
    assert "0.75, was that of epoch 1 of 3" in answer.err and "scored 0.5" in answer.err


def test_many_scores_are_reported_seldom(bars, monkeypatch):
    from runner.search.schedule import Schedule

    lengths, reported = [], Schedule.reported
    counted = lambda self, n, report: [lengths.append(len(report.curve)), reported(self, n, report)]  # noqa: E731
    monkeypatch.setattr(Schedule, "reported", counted)
    job = program("seq 5000 | sed 's/^/val_loss=/'; echo w > $1/w", "{dir}", score=LOSS)
    assert spotswarm(*job, bars).record["trials"][0]["epochs"] == 5000 == lengths[-1]
    assert len(lengths) < 100


def test_a_search_learns_before_its_first_trial_that_it_has_no_scores(bars):
    job = program("echo val_loss=1; echo w > $1/w", "{dir}")
    answer = spotswarm(*job, bars, "search=pso")
    assert answer.code == 2 and "score: 'val_loss" in answer.err
    assert not list(Path().glob("runs/*/journal"))
    result = spotswarm(*job, bars).record
    assert result["trials"][0]["objective"] is None
    assert Path(result["bundle"], "folder/w").is_file() and len(result["warnings"]) == 1
    assert spotswarm(*job, bars, "output=text").code == 0 == spotswarm("task=models").code


def test_a_search_says_when_most_trials_failed(bars):
    script = "[ $2 = 1 ] || { echo no such layer; exit 1; }; echo val_loss=1; echo w > $1/w"
    keys = {"params": {"n": 1}, "space": {"n": {"choices": [1, 2, 3]}}, "score": LOSS}
    with without_ray():
        answer = spotswarm(*program(script, "{dir}", "{n}", **keys), bars, "search=random")
    assert "2 of 3 trials failed" in answer.record["warnings"][-1] and "2 of 3 trials" in answer.err


def test_a_range_of_whole_numbers_gives_whole_numbers(folder):
    space = {
        "stepped": {"low": 16, "high": 128, "step": 16},
        "plain": {"low": 1, "high": 40},
        "share": {"low": 0, "high": 1},
        "real": {"low": 1.0, "high": 40},
        "told": {"low": 1, "high": 40, "integer": False},
    }
    words = (f"{{{name}}}" for name in space)
    program("", *words, params=dict.fromkeys(space, 1) | {"stepped": 32}, space=space)
    found = Composer("cfg").jobs(["model=p"])[0].model.space
    assert [name for name in space if found[name].integer] == ["stepped", "plain"]


@pytest.mark.skipif(not REPORTED.exists(), reason="../shared is not here")
@pytest.mark.parametrize("name", ["progress_line", "epochs_restart", "whole_steps"])
def test_the_reported_programs(name, bars):
    expected = json.loads((REPORTED / "expected.json").read_text())[name]
    job = ("--config-dir", REPORTED / name, *expected["overrides"][2:], bars, "output=json")
    with without_ray():
        trials = spotswarm(*job).record["trials"]
    assert [trial["status"] for trial in trials] == expected.get("statuses", ["done"])
    for key in {"objective", "epochs"} & expected.keys():
        assert trials[0][key] == expected[key]
