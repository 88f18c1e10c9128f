import struct
from dataclasses import replace

import pytest
import torch
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData
from tensorboardX.record_writer import masked_crc32c

from benchmarks.presets import preset
from runner.judge.baselines import ewma, momentum
from runner.market.dataset import make_dataset
from runner.market.profit import net_profit, pinball
from runner.market.sample import generate_bars
from runner.models.registry import BUILT_IN
from runner.store.checkpoints import Checkpoints, pack
from runner.store.files import Store
from runner.train.forecasting import Forecasting
from runner.train.registry import build
from runner.train.spec import TrainSpec
from runner.train.step import rate_share
from tests.learning import CPU, KilledError, after, run, small, small_market


@pytest.mark.parametrize("name", [*BUILT_IN, "gru"])
def test_a_training_resumes_exactly_in_mid_epoch_and_between_epochs(name, tmp_path):
    model, spec, checkpoints = small(name), TrainSpec(3, 4), Checkpoints(Store.at(tmp_path))
    alone = run(model, spec)
    paused = run(model, spec, checkpoints=checkpoints, should_stop=after(2))
    assert (paused.status, paused.steps, paused.objective) == ("interrupted", 2, None)
    for steps in (2, 3):
        torch.manual_seed(steps)
        eager = replace(spec, checkpoint_seconds=1e-9)
        with pytest.raises(KilledError):
            run(model, eager, checkpoints=checkpoints, should_stop=after(steps, kill=True))
    resumed = run(model, spec, checkpoints=checkpoints)
    assert (resumed.status, resumed.resumed_step, resumed.steps) == ("done", 7, 12)
    assert resumed.epochs == alone.epochs
    assert pack(resumed.weights) == pack(alone.weights)


def test_the_seed_decides_and_the_callers_randomness_is_left_alone():
    before = torch.get_rng_state()
    first, second = (pack(run(small("ppo"), seed=seed).weights) for seed in (0, 1))
    assert first != second
    assert torch.equal(before, torch.get_rng_state())


def test_a_checkpoint_is_written_every_ten_epochs(tmp_path):
    checkpoints = Checkpoints(Store.at(tmp_path))
    run(small("ppo"), TrainSpec(25, 1, patience=25), checkpoints=checkpoints)
    assert checkpoints.latest()[1]["step"] == 20


def test_patience_ends_a_trial_with_its_best_weights(monkeypatch):
    scores, weights = iter([3.0, 1.0, 2.0, 1.0, 0.0]), []

    def validate(learner):
        weights.append(pack(learner.weights()))
        return lambda: next(scores)

    monkeypatch.setattr(Forecasting, "start_validation", validate)
    outcome = run(small("gru"), TrainSpec(9, 2, patience=2))
    assert (outcome.status, len(outcome.epochs), outcome.objective) == ("done", 4, 1.0)
    assert pack(outcome.weights) == weights[1] != weights[3]


def test_a_pruned_trial_keeps_what_it_has():
    outcome = run(small("dqn"), TrainSpec(9, 2), on_epoch=lambda epochs: len(epochs) < 2)
    assert (outcome.status, [epoch.number for epoch in outcome.epochs]) == ("pruned", [1, 2])
    assert outcome.weights is not None


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_loss_that_is_not_a_number_ends_the_trial(name):
    dataset = small_market()
    broken = replace(
        dataset, targets=dataset.targets * torch.nan, moves_usd=dataset.moves_usd * torch.nan
    )
    outcome = run(small(name), dataset=broken)
    assert (outcome.status, outcome.objective, outcome.weights) == ("diverged", None, None)


def test_curves_hold_each_epoch_once_across_a_resume(tmp_path):
    store = Store.at(tmp_path)
    options = {"checkpoints": Checkpoints(store / "kept"), "curves": store / "curves"}
    run(small("ppo"), TrainSpec(3, 2), should_stop=after(3), **options)
    outcome = run(small("ppo"), TrainSpec(3, 2), **options)
    data = b"".join(path.read_bytes() for path in sorted((tmp_path / "curves").iterdir()))
    curves, settings = {}, {}
    while data:
        (size,) = struct.unpack_from("<Q", data)
        body, data = data[12 : 16 + size], data[16 + size :]
        assert struct.unpack("<I", body[-4:]) == (masked_crc32c(body[:-4]),)
        event = Event.FromString(body[:-4])
        for value in event.summary.value:
            curves.setdefault(value.tag, []).append((event.step, value.simple_value))
            if value.metadata.plugin_data.plugin_name == "hparams":
                content = HParamsPluginData.FromString(value.metadata.plugin_data.content)
                settings = content.session_start_info.hparams
    assert settings["clip"].number_value == 0.2 and settings["mirror"].bool_value
    assert curves["validation/best_objective"][-1][1] == outcome.objective
    assert curves["validation/objective"] == [(e.step, e.objective) for e in outcome.epochs]
    assert len(curves["train/kl"]) == 3


def test_the_learning_rate_rises_and_then_falls():
    shares = [rate_share(step, 1000) for step in range(1000)]
    assert shares[:20] == sorted(shares[:20]) and shares[19:] == sorted(shares[19:], reverse=True)
    assert (shares[0], shares[19], shares[-1]) == pytest.approx((0.05, 1, 0.1), abs=0.01)


def test_a_batch_taken_in_parts_has_the_same_gradient():
    model, gradients = small("mamba2", batch=5, input_dropout=0.0, mirror=False), []
    for cached_bars in (None, 80):
        torch.manual_seed(0)
        network = build(model, model.params, 5)
        network.cached_bars = cached_bars
        learner = Forecasting(network, model.params, small_market(), CPU)
        learner.step(learner.scalars(0, 0.0, 0.0))
        gradients.append(learner.optimiser.state()["mean"])
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_model_finds_a_planted_edge(name):
    dataset = make_dataset(generate_bars(12_000, edge=0.6), 5)
    rows = dataset.splits.validation
    objective = run(preset(name), TrainSpec(1, 40), dataset).objective
    if name in ("dqn", "ppo"):
        assert -objective > 0.5 * net_profit(dataset, rows, momentum(dataset, rows)).sum() > 0
    else:
        assert objective < 0.97 * pinball(ewma(dataset, rows), dataset.outcomes(rows)).mean()
