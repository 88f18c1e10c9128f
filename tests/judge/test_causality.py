import json

import pytest

from runner.config.composer import Composer
from runner.errors import InputError
from runner.kinds.network.causality import require_causal_design
from runner.store.bundle import read_bundle, write_bundle
from runner.store.files import Store
from tests.drive import BRIEF, MODELS, ONCE, ROOT, spotswarm

EXAMPLE = ROOT / "examples/own-model"
FORWARD = "        states, _ = self.gru(past)  # (batch, lookback, width)\n"
LATER, BATCH, AGAIN = "later bars of a window", "other rows of a batch", "another output each time"


def then(line):
    return FORWARD, f"{FORWARD}        {line}\n"


BIDIRECTIONAL = (
    *("batch_first=True)", "batch_first=True, bidirectional=True)"),
    *('nn.Linear(settings["width"]', 'nn.Linear(2 * settings["width"]'),
)
LEAKS = {
    "bidirectional": (BIDIRECTIONAL, LATER),
    "no mask": (then("states = (states @ states.mT).softmax(-1) @ states"), LATER),
    "a norm over time": (then("states = states - states.mean(1, keepdim=True)"), LATER),
    "centred pooling": (then("states = nn.functional.avg_pool1d(states.mT, 3, 1, 1).mT"), LATER),
    "one bar off": (then("states = states.roll(-1, 1)"), LATER),
    "a faint leak": (then("states = states + 0.001 * states.flip(1)"), LATER),
    "no batch_first": ((", batch_first=True", ""), BATCH),
    "a norm over the batch": (then("states = states - states.mean(0)"), BATCH),
    "dropout left on": (then("states = nn.functional.dropout(states)"), AGAIN),
    "state between calls": (
        then("states = states + getattr(self, 'last', 0); self.last = states.mean().item()"),
        AGAIN,
    ),
}
PEEKING_AGENT = """
from runner.models import register
from runner.models.ppo import *

@register("gru")
class Peeking(Agent):
    def __init__(self, settings, inputs):
        super().__init__(settings, inputs)
        self.scores = torch.nn.Linear(inputs.observed, 3)

    def forward(self, observations):
        return self.scores(observations - observations.mean(0))
"""


def edited(folder, *edits):
    """The arguments for a copy of the example, with each old text replaced by the next."""
    code = (EXAMPLE / "model/gru.py").read_text()
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in code
        code = code.replace(old, new)
    (folder / "model").mkdir(exist_ok=True)
    (folder / "model/gru.py").write_text(code)
    (folder / "model/gru.yaml").write_text((EXAMPLE / "model/gru.yaml").read_text())
    return "--config-dir", folder, "model=gru"


@pytest.mark.parametrize("leak", LEAKS)
def test_a_leaky_model_is_refused_before_any_training(leak, folder, bars):
    edits, reason = LEAKS[leak]
    answer = spotswarm(*edited(folder, *edits), bars, *ONCE)
    assert answer.code == 2 and "not causal" in answer.err and reason in answer.err
    assert not list(folder.glob("runs/*/journal"))


def test_an_agent_that_reads_its_batch_is_refused(folder, bars):
    own = edited(folder)
    (folder / "model/gru.py").write_text(PEEKING_AGENT)
    answer = spotswarm(*own, bars, *ONCE)
    assert answer.code == 2 and BATCH in answer.err


def test_a_leak_in_a_choice_of_the_search_is_found(folder, bars):
    own = edited(folder, *then("states = states.flip(1) if self.dropout.p > 0.4 else states"))
    answer = spotswarm(*own, bars, *BRIEF, "model.space.dropout={choices:[0.1,0.5]}")
    assert answer.code == 2 and "with dropout=0.5 is not causal" in answer.err


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        (  # it leaks only once it has trained
            (
                "nn.init.zeros_(self.quantiles.bias)",
                "self.register_buffer('n', self.quantiles.bias.detach().sum() * 0)",
                *then("self.n += self.training; states = states + self.n * states.flip(1)"),
            ),
            LATER,
        ),
        (then("states = states + future.sum((1, 2))[:, None, None]"), "is not the backtest's"),
    ],
)
def test_trained_weights_are_checked_again(edits, reason, folder, bars):
    answer = spotswarm(*edited(folder, *edits), bars, *ONCE)
    assert answer.code == 2 and "as trained, is not causal" in answer.err and reason in answer.err
    assert not list(folder.glob("runs/*/bundle"))


def test_batch_norm_is_causal_once_trained(folder, bars):
    norm = (
        "        self.dropout =",
        "        self.norm = nn.BatchNorm1d(32)\n        self.dropout =",
    )
    assert (
        spotswarm(
            *edited(folder, *norm, *then("states = self.norm(states.mT).mT")), bars, *ONCE
        ).code
        == 0
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model", [*MODELS, "gru"])
def test_no_model_of_ours_is_refused(model, seed, bars):
    words = ("--config-dir", EXAMPLE, f"model={model}", f"seed={seed}", "output=json")
    assert spotswarm(*words, bars, *ONCE).record["verdict"] == "no_edge"


def test_the_large_model_is_causal_and_the_check_can_fail_there(monkeypatch):
    (job,) = Composer().jobs(["model=mamba2_large", "model.params.layers=1"])
    require_causal_design(job.model, job.dataset)
    from runner.models.mamba2_large import LargeMamba2

    forward = LargeMamba2.forward
    monkeypatch.setattr(LargeMamba2, "forward", lambda *args: forward(*args).flip(1))
    with pytest.raises(InputError, match=LATER):
        require_causal_design(job.model, job.dataset)


def test_an_old_bundle_never_predicts_with_new_code(folder, bars):
    own = edited(folder)
    run = spotswarm(*own, bars, *ONCE, "output=json").record
    predict = (*own, "task=predict", f"run={run['run_id']}", "output=json")
    before = spotswarm(*predict).record

    edited(folder, *then("# a comment changes nothing"))
    assert spotswarm(*predict).record == before
    for line in ("states = -states", "states = states.clamp(-0.5, 0.5)"):
        edited(folder, *then(line))
        answer = spotswarm(*predict)
        assert answer.code == 2 and "gru.py has changed" in answer.err


def test_a_stored_bundle_without_answers_opens_and_says_that_its_code_is_unchecked(folder, bars):
    own = edited(folder)
    run = spotswarm(*own, bars, *ONCE, "output=json").record
    files = read_bundle(Store.at(run["bundle"]))
    facts = json.loads(files["model.json"])
    del facts["answers"]
    write_bundle(Store.at("old"), files | {"model.json": json.dumps(facts).encode()})
    answer = spotswarm(*own, "task=predict", "bundle=old")
    assert answer.code == 0 and "cannot show whether gru.py has changed" in answer.err
