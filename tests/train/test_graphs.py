"""The graph engine, on the tape that stands in for a CUDA graph."""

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
from runner.train.step import make_learner
from runner.train.stepper import SharedStepper, Stepper
from runner.train.tape import Tape
from runner.train.trading import Trading
from runner.train.workload import NetworkWorkload
from tests.drive import ROOT
from tests.learning import CPU, KilledError, after, run, small, small_market

MODELS = (*BUILT_IN, "gru")
EAGER = TrainSpec(2, 10, engine="eager")  # more steps in an epoch than are queued at once
GRAPHS = replace(EAGER, engine="graphs")
DIFFERED = "its replays differed from eager steps"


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
    # Of 20 steps: two to record and two to compare with, and three more to check an own model.
    assert len(calls) == (7 if name == "gru" else 4)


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


def test_a_number_of_our_own_that_froze_shows_in_the_probe_and_in_the_first_epoch(monkeypatch):
    seek = graphs.GraphedStep._seek

    def with_a_frozen_rate(self, number):
        seek(self, number)
        self._table[:, 2] = float(self._table[0, 2])

    monkeypatch.setattr(graphs.GraphedStep, "_seek", with_a_frozen_rate)
    fault = NetworkWorkload(small("ppo"), small_market(), GRAPHS).capture_fault(Stepper(CPU))
    assert fault == fallbacks_of(small("ppo")) == DIFFERED


HIDDEN_COUNTERS = [
    ("self.n[0] += 1; late = self.n[0] > 12", "self.n = [0]", "Recurrent.n[0]"),
    ("self.n.append(past); late = len(self.n) > 12", LIST, "Recurrent.n[1]"),
    ("late = next(self.n) > 12", "self.n = __import__('itertools').count()", "Recurrent.n"),
    ("late = next(N) > 12", "global N; N = (n for n in range(99))", ".N."),
    ("self.n += 1; late = self.n[0] > 12", "self.n = __import__('numpy').zeros(1)", "Recurrent.n"),
    ("Recurrent.n += 1; late = Recurrent.n > 12", "Recurrent.n = 0", "Recurrent.n"),
    ("global N; N += 1; late = N > 12", "global N; N = 0", ".N "),
    ("late = self.n() > 12", "n = []; self.n = lambda: n.append(0) or len(n)", "Recurrent.n.n[1]"),
    ("late = random.random() < 0.1", "global random; import random; random.seed(0)", ".random "),
]


@pytest.mark.parametrize(("line", "set_up", "name"), HIDDEN_COUNTERS)
def test_a_counter_that_would_stand_still_in_replays_is_found_wherever_it_hides(line, set_up, name):
    assert name in fallbacks_of(gru_with(f"{line}; states = -states if late else states", set_up))


def test_a_cache_that_the_first_step_fills_is_no_counter():
    line = "states = states * self.scales.setdefault(past.shape[1], 0.5)"
    assert fallbacks_of(gru_with(line, "self.scales = {}")) == ""


def agent_that_changes_at(step):
    """From that step on it learns more slowly. While it is captured, it cannot tell the step."""
    model = small("ppo")
    code = (ROOT / "models/ppo.py").read_text().replace('register("ppo")', 'register("own")')
    first = "        settings = self._settings\n"
    branch = (
        f"        if isinstance(number, int) and number >= {step}:\n"
        "            self.optimiser.rate /= 10\n"
    )
    return replace(model, name="own", code=code.replace(first, first + branch))


@pytest.mark.parametrize("step", [4, 13, 19])
def test_a_branch_that_changes_late_takes_the_trial_back_and_on_to_the_eager_weights(step):
    assert fallbacks_of(agent_that_changes_at(step)) == DIFFERED


def test_an_own_model_never_reports_or_saves_steps_that_replays_got_wrong(tmp_path):
    model, checkpoints, curves = agent_that_changes_at(13), Checkpoints(Store.at(tmp_path)), []
    eager, options = run(model, EAGER), {"checkpoints": checkpoints}
    paused = run(model, GRAPHS, should_stop=after(16), **options)
    assert paused.steps == checkpoints.latest()[1]["step"] == 10
    resumed = run(model, GRAPHS, on_epoch=lambda epochs: curves.append(epochs) or True, **options)
    assert result(resumed) == result(eager)
    assert curves == [eager.epochs[:1], eager.epochs]


def test_a_built_in_model_is_compared_again_before_it_ends(monkeypatch, tmp_path):
    learn, model, spec = Trading.step, small("ppo"), TrainSpec(12, 2, patience=12)

    def slower_later(learner, scalars):
        late = isinstance(scalars.number, int) and scalars.number >= 5
        return learn(learner, scalars._replace(rate=scalars.rate / 10) if late else scalars)

    monkeypatch.setattr(Trading, "step", slower_later)
    reasons, heard = [], []
    options = {"on_fallback": reasons.append, "on_epoch": lambda epochs: heard.append(0) or True}
    graphed = run(model, replace(spec, engine="graphs"), **options)
    assert (reasons, len(heard)) == ([DIFFERED], 11 + 11)  # it went back to the first epoch
    assert result(graphed) == result(run(model, spec))

    # Stopped just after going back, it must not resume from the tenth epoch that it rejected.
    store, spec, reasons = Store.at(tmp_path), replace(spec, engine="graphs"), []
    kept = {"checkpoints": Checkpoints(store / "checkpoints"), "curves": store / "curves"}
    run(model, spec, on_fallback=reasons.append, should_stop=lambda: bool(reasons), **kept)
    assert len((store / "curves").list()) == 1
    resumed = run(model, replace(spec, engine="eager"), **kept)
    assert resumed.resumed_step == 2 and result(resumed) == result(graphed)


@pytest.mark.parametrize(
    ("made", "used", "refused"),
    [
        ("self.register_buffer('n', torch.ones(1), persistent=False)", "self.n.add_(1)", True),
        ("self.n = torch.ones(1)", "self.n[0].add_(1)", True),
        ("self.register_buffer('n', torch.ones(1), persistent=False)", "self.n + 1", False),
        ("self.register_buffer('n', torch.ones(1))", "self.n.add_(1)", False),
    ],
)
def test_a_model_that_changes_a_tensor_which_no_checkpoint_holds_is_refused(made, used, refused):
    model = small("gru")
    code = model.code.replace("        self.gru =", f"        {made}\n        self.gru =")
    code = code.replace("        states, _ =", f"        {used}\n        states, _ =")
    assert made in code and used in code
    said = fallbacks_of(replace(model, code=f"import torch\n{code}"))
    assert said == "it changes the tensor n, which is no persistent buffer" * refused


def test_an_rnn_with_dropout_of_its_own_is_refused_by_name():
    model = small("gru")
    stacked = model.code.replace("batch_first=True", "2, dropout=0.2, batch_first=True")
    assert "its GRU has dropout=0.2" in fallbacks_of(replace(model, code=stacked))


@pytest.mark.parametrize("name", ["ppo", "gru"])
@pytest.mark.parametrize("spec", [EAGER, GRAPHS], ids=["eager", "graphs"])
def test_the_checkpoint_that_comes_home_with_the_tenth_epoch_resumes_exactly(name, spec, tmp_path):
    spec = replace(spec, epochs=12, steps_per_epoch=2, patience=12)
    options = {"checkpoints": Checkpoints(Store.at(tmp_path)), "on_fallback": never}
    whole, resumed = (run(small(name), spec, **options) for _ in range(2))
    assert resumed.resumed_step == 20 and result(resumed) == result(whole)


@pytest.mark.parametrize("name", MODELS)
def test_a_replayed_validation_scores_the_latest_weights(name):
    model, finishers = small(name), []
    learner = make_learner(model, model.params, small_market(), CPU)
    tape = Tape(lambda: finishers.append(learner.start_validation()))
    untrained = finishers[0]()
    for weight in learner.weights().values():
        weight.normal_(generator=torch.Generator().manual_seed(0))
    tape.replay()
    assert finishers[0]() == learner.start_validation()() != untrained


@pytest.mark.parametrize(("error", "agrees"), [(0.001, True), (0.1, False)])
def test_on_a_gpu_replays_may_differ_by_a_little_of_what_the_steps_changed(error, agrees):
    start = {"learner/network/w": torch.ones(9)}
    expected, replayed = (
        {"learner/network/w": torch.ones(9) + d} for d in (0.01, 0.01 * (1 + error))
    )
    assert graphs._agree(start, expected, replayed, exactly=False) == agrees
    assert not graphs._agree(start, expected, replayed, exactly=True)


@pytest.mark.parametrize(
    ("line", "reason"), [("", ""), ("progress = max(progress, 0.1)", "reads a tensor's value")]
)
def test_an_own_agent_trains_as_a_graph_unless_it_needs_python_numbers(line, reason):
    code = (ROOT / "models/dqn.py").read_text().replace('register("dqn")', 'register("own")')
    first = "        count, slots = "
    own = replace(small("dqn"), name="own", code=code.replace(first, f"        {line}\n{first}"))
    said = fallbacks_of(own)
    assert reason in said and bool(said) == bool(reason)
