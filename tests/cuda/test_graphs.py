"""What is captured, what is refused, and how often the host waits."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import pytest

from runner.store.checkpoints import Checkpoints
from runner.store.files import Store
from runner.train.device import best_device
from runner.train.loop import train
from runner.train.spec import TrainSpec
from tests.cuda import mock
from tests.cuda.trials import MODELS, SHORT, edited_gru, fallbacks_of, gru_with, model_named
from tests.drive import ONCE, spotswarm
from tests.learning import after, pooled_market, small_market


def counts_by_epoch(model, device, spec, **options):
    """What the mock saw in each epoch of a trial that trains as a graph, from its first step."""
    marks = []

    def should_stop():
        if not marks:
            marks.append(mock.counts())
        return False

    def on_epoch(epochs):
        marks.append(mock.counts())
        return True

    hooks = {"should_stop": should_stop, "on_epoch": on_epoch}
    assert fallbacks_of(model, device, spec, **hooks, **options) == ""
    return [later - earlier for earlier, later in pairwise(marks)]


@pytest.mark.parametrize("name", MODELS)
def test_steps_and_validation_are_replayed_without_nvrtc_or_the_default_stream(name, stepper):
    with mock.counting() as seen:
        assert fallbacks_of(model_named(name), stepper) == ""
    assert seen["captures"] == 2
    assert seen["graph launches"] >= SHORT.epochs * (SHORT.steps_per_epoch + 1)
    assert seen["launches of kernels from NVRTC"] == seen["launches on the default stream"] == 0


@pytest.mark.parametrize("name", [name for name in MODELS if name != "mamba2_large"])
@pytest.mark.parametrize("shared", [True, False], ids=["shared", "alone"])
def test_an_epoch_waits_for_the_card_three_times_at_most(name, shared, stepper, tmp_path):
    spec, device = TrainSpec(11, 100, patience=11), stepper if shared else best_device()
    checkpoints = Checkpoints(Store.at(tmp_path))
    epochs = counts_by_epoch(model_named(name), device, spec, checkpoints=checkpoints)
    assert len(epochs) == 11 and checkpoints.latest()[1]["step"] == 1000
    assert {seen["waits"] for seen in epochs} <= {1, 2, 3}
    assert {seen["copies to the host"] for seen in epochs} == {2}  # the weights and the forecasts


@pytest.mark.parametrize("name", ["mamba2", "tft", "lstm"])
def test_a_pool_is_captured_too_and_adds_no_wait(name, stepper):
    model = model_named(name)
    model = replace(model, params=model.params | {"batch": 4, "pool_share": 0.9})
    first, *later = counts_by_epoch(model, stepper, TrainSpec(3, 10), dataset=pooled_market())
    assert first["graph launches"] > 2 * 10
    assert all(seen["graph launches"] > 10 for seen in later) and later[0]["waits"] <= 3


def test_a_slow_card_adds_no_wait(stepper):
    with mock.kernels_taking(microseconds=2):
        epochs = counts_by_epoch(model_named("mamba2"), stepper, TrainSpec(3, 100))
    assert {seen["waits"] for seen in epochs} <= {1, 2, 3}


@pytest.mark.parametrize("name", ["mamba2", "tft", "ppo", "lstm"])
@pytest.mark.parametrize("engine", ["graphs", "eager"])
def test_steps_multiply_in_tf32_and_validation_does_not(name, engine, stepper):
    def tf32_products(steps):
        spec = TrainSpec(3, steps, engine=engine)
        return counts_by_epoch(model_named(name), stepper, spec)[1]["TF32 products"]

    one_step = tf32_products(2) - (epoch := tf32_products(1))
    compared = 2 if (name, engine) == ("lstm", "graphs") else 0  # an own model's step, both ways
    assert one_step > 0 and epoch == (1 + compared) * one_step


def test_trials_of_every_model_come_and_go_side_by_side(stepper):
    models = [model_named(name) for name in MODELS if name in ("mamba2", "tft", "dqn", "ppo")]
    models += [model_named("lstm")]
    with mock.kernels_taking(microseconds=1), ThreadPoolExecutor(4) as threads:
        reasons = list(threads.map(lambda model: fallbacks_of(model, stepper), models * 2))
    assert reasons == [""] * 10


def test_a_trial_resumes_on_the_card_in_mid_epoch(stepper, tmp_path):
    model = model_named("dqn")
    options = {"seed": 0, "device": stepper, "checkpoints": Checkpoints(Store.at(tmp_path))}
    train(model, model.params, small_market(), SHORT, should_stop=after(13), **options)
    resumed = train(model, model.params, small_market(), SHORT, on_fallback=pytest.fail, **options)
    assert (resumed.status, resumed.resumed_step, resumed.steps) == ("done", 13, 20)


def test_a_stacked_rnn_with_dropout_is_refused_by_name_before_any_capture(stepper):
    model = edited_gru("batch_first=True", "2, dropout=0.2, batch_first=True")
    with mock.counting() as seen:
        assert "its GRU has dropout=0.2" in fallbacks_of(model, stepper)
    assert seen["captures"] == 0


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("states = states * torch.tensor(2.0, device=past.device)", "copies Python or NumPy data"),
        ("states = states * torch.ones(32).to(past.device)", "from the CPU to the device"),
        ("torch.cuda.synchronize()", "capturing it raised"),
        ("self.training or torch.cuda.synchronize()", "capturing it raised"),
    ],
)
@pytest.mark.usefixtures("misuses")
def test_a_refused_model_trains_eagerly_and_leaves_the_card_fit_for_graphs(line, reason, stepper):
    assert reason in fallbacks_of(gru_with(line), stepper)
    with mock.counting() as seen:
        assert fallbacks_of(model_named("mamba2"), stepper) == ""
    assert mock.faults(seen) == []


@pytest.mark.parametrize("work", ["past.sum().item()", "torch.ones(3).to(past.device)"])
def test_a_validation_that_needs_the_host_stays_eager_beside_replayed_steps(work, stepper):
    with mock.counting() as seen:
        assert fallbacks_of(gru_with(f"self.training or {work}"), stepper) == ""
    assert seen["captures"] == 1


def test_an_eager_trial_takes_one_step_at_a_time_between_the_others_replays(stepper):
    model, steps = model_named("mamba2"), []

    def train_with(engine):
        def should_stop():
            if "graphs" in steps or engine == "graphs":
                steps.append(engine)
            return steps.count("eager") > 16

        spec = replace(SHORT, steps_per_epoch=10**6, engine=engine)
        options = {"seed": 0, "device": stepper, "should_stop": should_stop}
        train(model, model.params, small_market(), spec, **options)

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(train_with, ["graphs", "eager"]))
    assert steps.count("graphs") > 8 * steps.count("eager")


def test_the_command_trains_on_the_card_and_writes_a_bundle(bars):
    record = spotswarm("model=mamba2", bars, *ONCE, "output=json").record
    assert (record["engine"], record["device"]) == ("graphs", "Mock CUDA runtime")
    assert Store.at(record["bundle"]).list()
