"""The graph engine, on the tape that stands in for a CUDA graph."""

import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from runner.models.registry import BUILT_IN
from runner.store.checkpoints import Checkpoints, pack
from runner.store.files import Store
from runner.train import graphs
from runner.train.forecasting import Forecasting
from runner.train.loop import train
from runner.train.spec import TrainSpec
from runner.train.stepper import SharedStepper
from runner.train.trading import Trading
from tests.drive import ROOT
from tests.learning import CPU, KilledError, after, run, small, small_market

MODELS = (*BUILT_IN, "gru")
EAGER = TrainSpec(2, 10, engine="eager")  # more steps in an epoch than are queued at once
GRAPHS = replace(EAGER, engine="graphs")


@pytest.fixture(scope="module")
def stepper():
    return SharedStepper(CPU)


@pytest.fixture(autouse=True)
def _one_thread(stepper):
    """Results repeat only with the same number of threads, which each thread sets for itself."""
    torch.set_num_threads(1)
    stepper.call(lambda: torch.set_num_threads(1))


def result(outcome):
    return outcome.status, outcome.epochs, pack(outcome.weights)


def never(reason):
    pytest.fail(f"It fell back to eager steps: {reason}")


@pytest.mark.parametrize("name", [*MODELS, "mamba2_large"])
def test_graphs_end_with_the_eager_weights_and_run_no_python_step(name, monkeypatch):
    eager, calls = result(run(small(name), EAGER)), []
    for kind in (Forecasting, Trading):
        monkeypatch.setattr(kind, "step", lambda *a, step=kind.step: calls.append(1) or step(*a))
    assert result(run(small(name), GRAPHS, on_fallback=never)) == eager
    assert len(calls) == 6  # three to compare with and three to record, of 20 steps


def test_each_model_ends_with_its_eager_weights_among_eight_other_trials(stepper):
    trials = [(small(name), seed) for seed in (0, 1) for name in MODELS][:9]
    turns = []

    def beside_others(number):
        model, seed = trials[number]
        options = {"on_fallback": never, "should_stop": lambda: turns.append(number)}
        return train(
            model, model.params, small_market(), GRAPHS, seed=seed, device=stepper, **options
        )

    with ThreadPoolExecutor(9) as threads:
        together = list(threads.map(beside_others, range(9)))
    assert list(map(result, together)) == [result(run(m, EAGER, seed=seed)) for m, seed in trials]
    assert turns != sorted(turns, key=turns.index)  # they really took turns


@pytest.mark.parametrize("name", MODELS)
def test_a_killed_trial_resumes_exactly_under_either_engine(name, tmp_path):
    model, options = small(name), {"checkpoints": Checkpoints(Store.at(tmp_path))}
    for spec, steps in ((GRAPHS, 3), (EAGER, 2), (GRAPHS, 5)):
        often = replace(spec, checkpoint_seconds=1e-9)
        with pytest.raises(KilledError):
            run(model, often, should_stop=after(steps, kill=True), on_fallback=never, **options)
    resumed = run(model, GRAPHS, on_fallback=never, **options)
    assert resumed.resumed_step == 10
    assert result(resumed) == result(run(model, EAGER))


def gru_with(line, set_up):
    """The example model, with one more line in its constructor and one before its output."""
    model = small("gru")
    code = "import torch\n" + model.code.replace(
        "        self.gru = ", f"        {set_up}\n        self.gru = "
    )
    return replace(
        model, code=code.replace("        forecast: ", f"        {line}\n        forecast: ")
    )


def fallbacks_of(model):
    """Why it trained eagerly. Whatever the answer, it must end with the eager weights."""
    reasons = []
    assert result(run(model, GRAPHS, on_fallback=reasons.append)) == result(run(model, EAGER))
    return " ".join(reasons)


COUNT, LIST = "self.n = 0", "self.n = []"
TRAPS = [
    ("self.n.append(0); states = states / len(self.n)", LIST, "div another Python number"),
    ("self.n += 1; states = states * (self.n < 9)", COUNT, "Python number Recurrent.n"),
    ("self.s = self.s / 2; states = states + self.s", "self.s = torch.ones(1)", "another tensor"),
    ("self.n.append(0); states = -states if len(self.n) % 2 else states", LIST, "same operations"),
    ("states = states / past.abs().max().item()", "", "reads a tensor's value"),
    ("states = states * 0 if past.sum() > 1e9 else states", "", "reads a tensor's value"),
    ("states = states * (past.sum().tolist() < 1e9)", "", "reads a tensor's value"),
    ("states = states + past[past > 0].mean()", "", "reads a tensor's value"),
    ("states = states * torch.tensor([0.5])", "", "copies Python or NumPy data"),
]


@pytest.mark.parametrize(("line", "set_up", "reason"), TRAPS)
def test_a_frozen_number_or_a_read_is_caught_and_the_model_trains_eagerly(line, set_up, reason):
    assert reason in fallbacks_of(gru_with(line, set_up))


def test_a_model_that_keeps_its_state_in_place_is_captured():
    line = "states = states * self.s.mul_(0.99 if self.training else 1); past[past > 9] = 9"
    assert fallbacks_of(gru_with(line, "self.register_buffer('s', torch.ones(1))")) == ""


def test_a_number_of_our_own_that_froze_shows_in_the_first_replays(monkeypatch):
    load = graphs.GraphedStep.load

    def with_a_frozen_rate(self, numbers):
        load(self, numbers)
        self._table[:, 2] = self._table[0, 2]

    monkeypatch.setattr(graphs.GraphedStep, "load", with_a_frozen_rate)
    model, spec, reasons = small("ppo"), TrainSpec(1, 100, engine="graphs"), []
    run(model, spec, on_fallback=reasons.append, should_stop=lambda: True)
    assert reasons == ["its first replays differed from eager steps"]


@pytest.mark.parametrize(("error", "agrees"), [(0.001, True), (0.1, False)])
def test_on_a_gpu_replays_may_differ_by_a_little_of_what_the_steps_changed(error, agrees):
    start = {"learner/network/w": torch.ones(9)}
    expected, replayed = (
        {"learner/network/w": torch.ones(9) + d} for d in (0.01, 0.01 * (1 + error))
    )
    assert graphs._agree(start, expected, replayed, exactly=False) == agrees
    assert not graphs._agree(start, expected, replayed, exactly=True)


@pytest.mark.parametrize(("name", "reason"), [("ppo", ""), ("dqn", "reads a tensor's value")])
def test_an_agent_written_for_the_first_release_trains_as_a_graph_if_it_can(name, reason):
    code = zipfile.Path(ROOT / "runner/train/first_models.zip", f"{name}.py").read_text()
    own = replace(
        small(name), name="own", code=code.replace(f'register("{name}")', 'register("own")')
    )
    said = fallbacks_of(own)
    assert reason in said and bool(said) == bool(reason)
