"""A state machine: seeded histories of runs, refits, promotions, rollbacks, clean-ups and kills.

`Expected` restates the rules from docs/weekly.md, and knows nothing of how they are implemented.
"""

import json
import random
from collections import Counter
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

import runner
from runner.config.composer import Composer
from runner.console.output import Output
from runner.ingest.load import load_bars
from runner.kinds import KINDS
from runner.market.sample import generate_bars
from runner.runs import Run
from runner.serve.scheduled import run_slot
from runner.serve.timetable import Timetable
from tests.drive import ONCE, TOY, spotswarm
from tests.workflow.kills import Killed, detaching, killed_after
from tests.workflow.live import is_refit, live_files, live_run

STEPS, NAME = 45, "live"
MARKET = generate_bars(9000, edge=0.8)
LEARNS = ("train.steps_per_epoch=60", "model.params.batch=64")
DESIGNS = {
    "good": LEARNS,
    "idle": ("train.steps_per_epoch=1", "model.params.learning_rate=1e-7", "dataset.fee_usd=1000"),
    "far": (*LEARNS, "dataset.horizon=10"),  # it means something else
}
FRONT_ENDS = ("command", "python", "schedule", "fetch", "by hand")


@dataclass(frozen=True)
class Model:
    week: int
    design: str
    refit: bool = False

    @property
    def words(self):
        return (TOY[2], *ONCE, *DESIGNS[self.design], f"dataset.path=week{self.week}.parquet")

    @property
    def run_id(self):
        (job,) = Composer(TOY[1]).jobs(self.words)
        return Run.of(job, load_bars(job.dataset)).id


@dataclass
class Expected:
    stack: list[Model] = field(default_factory=list)  # the live model last
    rolled_back: set[Model] = field(default_factory=set)
    ever_live: set[Model] = field(default_factory=set)

    def after_promoting(self, model, force, by_hand):
        """The stacks that may follow. There are two where only a contest can tell."""
        live = self.stack[-1] if self.stack else None
        same, taken = self.stack, [*self.stack, model]
        if model == live:
            return [same]
        if force:
            return [taken]
        if replace(model, refit=False) in self.rolled_back:
            return [same]
        if model in self.ever_live and not by_hand:
            return [same]
        if live is None:
            return [taken]
        if (model.design == "far") != (live.design == "far") or model.week < live.week:
            return [same]
        if (model.week, model.design) == (live.week, live.design):
            return [taken if model.refit else same]
        return [same, taken]

    def become(self, stack):
        if stack != self.stack:
            self.rolled_back.discard(replace(stack[-1], refit=False))
            self.ever_live.add(stack[-1])
        self.stack = stack

    def roll_back(self):
        if len(self.stack) > 1:
            self.rolled_back.add(replace(self.stack.pop(), refit=False))


def promote(front_end, model, force):
    asked = (f"refit={model.refit}", f"name={NAME}", f"force={force}")
    words = (*model.words, *asked, "promote=true")
    if front_end == "python":
        runner.run(*words, config_dir=TOY[1])
    elif front_end == "schedule":
        jobs = Composer(TOY[1]).jobs(words)
        for file in Path(Timetable(jobs).folder.parent).glob("*/*.json"):
            file.unlink()  # a new server, which has seen no bars yet
        Timetable(jobs).begin_due(0.0), Timetable(jobs).begin_due(7 * 86400.0)
        run_slot(jobs, True, Output())
    elif front_end == "by hand":
        run = f"run={spotswarm(*TOY[:2], *model.words, 'output=json').record['run_id']}"
        assert not model.refit or spotswarm(*TOY, "task=refit", run).code == 0
        assert spotswarm(*TOY, "task=promote", run, *asked).code in (0, 1)
    else:
        with detaching() if front_end == "fetch" else nullcontext():
            record = spotswarm(*TOY[:2], *words, "output=json").record
        assert (
            "launch" not in record or spotswarm("task=fetch", f"run={record['launch']}").code == 0
        )


def seen():
    """What is live, once `current/` is seen to be whole and to agree with the name."""
    if not Path("runs/promoted", NAME, "current").exists():
        return None
    named = runner.load(NAME)
    facts = json.loads(live_files(NAME)["model.json"])
    assert (named.run_id, named.facts) == (live_run(NAME), facts)
    return named.run_id, is_refit(NAME)


def shown_by(stack):
    return (stack[-1].run_id, stack[-1].refit) if stack else None


@pytest.fixture
def exports(monkeypatch):
    """Each model is really exported, but only once."""
    export, known = KINDS["network"].export, {}

    def once(model, bars):
        key = (model.run_id, model.facts["last_trained_bar"])
        known[key] = known.get(key) or export(model, bars)
        return known[key]

    monkeypatch.setattr(KINDS["network"], "export", once)


@pytest.mark.parametrize("seed", range(2))
def test_current_is_whole_and_holds_the_model_that_the_rules_say(seed, folder, exports):
    for week in range(3):
        known = replace(MARKET, table=MARKET.table.slice(0, 6000 + 1380 * week))
        Path(f"week{week}.parquet").write_bytes(known.to_parquet())
    chance, expected, happened = random.Random(seed), Expected(), Counter()
    for step in range(STEPS):
        action = chance.choices(("promote", "rollback", "clean"), (7, 2, 1))[0]
        week = min(2, max(0, 3 * step // STEPS + chance.choice((-1, 0, 0, 1))))
        model = Model(week, chance.choice(("good", "good", *DESIGNS)), chance.random() < 0.5)
        front_end, force = FRONT_ENDS[step % len(FRONT_ENDS)], chance.random() < 0.2
        force |= step > STEPS // 2 and not happened[front_end]  # so that each has its turn

        def act(action=action, front_end=front_end, model=model, force=force):
            if action == "promote":
                promote(front_end, model, force)
            elif action == "rollback":
                spotswarm("task=rollback")
            else:
                assert spotswarm("task=clean", "keep_days=0", "approve=true").code == 0

        before, done = seen(), False
        if chance.random() < 0.5:
            below = chance.choice(("/runs/", "/history/", "/current", "/promoted/"))
            with suppress(Killed), killed_after(chance.choice((0, 0, 1, 5, 12)), below):
                act()
                done = True
            happened["kill"] += not done
        between = seen()
        if not done and between == before:
            if chance.random() < 0.4:
                continue  # it has not happened, and the user goes on to something else
            act()

        where = f"step {step}: {action} {model} by {front_end}, force={force}, after {expected}"
        if action == "promote":
            refits = (
                Path(f) for f in Path("runs", model.run_id).glob("refit-*/bundle/provenance.json")
            )
            overridden = force and front_end == "by hand"
            if not overridden and any(json.loads(file.read_text())["fault"] for file in refits):
                model = replace(model, refit=False) if (model.run_id, True) != before else model
            possible = expected.after_promoting(model, force, front_end == "by hand")
            stack = next((each for each in possible if shown_by(each) == seen()), None)
            assert stack is not None, where
            happened[f"{front_end}" if stack != expected.stack else "refusal"] += 1
            expected.become(stack)
        elif action == "rollback":
            happened["rollback"] += len(expected.stack) > 1
            expected.roll_back()
        assert seen() == shown_by(expected.stack) and between in (before, seen()), where
    assert min(happened[kind] for kind in ("kill", "refusal", "rollback")) >= 3, happened
    assert sum(happened[each] > 0 for each in FRONT_ENDS) >= 4, happened
