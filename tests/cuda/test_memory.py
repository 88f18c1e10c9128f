"""torch's allocator is the real one, so these sizes are what it would ask a card for."""

import gc
from dataclasses import replace

import pytest
import torch

from runner.search.on_ray.card import CardWorker
from runner.train.device import best_device
from runner.train.spec import TrainSpec
from runner.train.workload import NetworkWorkload, peak_on_card
from tests.cuda import mock
from tests.cuda.trials import SHORT, fallbacks_of, gru_with, model_named
from tests.learning import small_market

# A model whose graph needs 2 GB more than its eager steps.
GREEDY = "past.new_empty(2**29 * torch.cuda.is_current_stream_capturing())"


@pytest.fixture(autouse=True)
def _empty_card():
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)
    gc.collect()
    torch.cuda.empty_cache()


def test_a_graph_that_does_not_fit_beside_others_counts_as_out_of_memory(stepper):
    with mock.free_memory(1000):
        with pytest.raises(torch.OutOfMemoryError):
            fallbacks_of(gru_with(GREEDY), stepper)
        assert fallbacks_of(model_named("mamba2"), stepper) == ""


def test_with_the_card_to_itself_such_a_trial_trains_eagerly():
    with mock.free_memory(1000):
        assert fallbacks_of(gru_with(GREEDY), best_device()) == "its graph did not fit in memory"


def test_the_probe_sends_such_a_model_to_the_eager_engine(monkeypatch):
    monkeypatch.setattr(gc, "freeze", lambda: None)
    workload = NetworkWorkload(gru_with(GREEDY), small_market(), TrainSpec())
    with mock.free_memory(1000):
        assert CardWorker().probe(workload) == (None, "its graph did not fit in memory")


@pytest.mark.parametrize("shared", [True, False], ids=["shared", "alone"])
def test_a_trial_that_is_too_large_never_spills_into_host_memory(shared, stepper):
    with mock.free_memory(3500, spills=True), pytest.raises(torch.OutOfMemoryError):
        fallbacks_of(model_named("mamba2_large"), stepper if shared else best_device())


def test_an_eager_workers_share_of_the_card_is_kept():
    torch.cuda.set_per_process_memory_fraction(0.1)
    with pytest.raises(torch.OutOfMemoryError):
        fallbacks_of(model_named("mamba2_large"), best_device(), replace(SHORT, engine="eager"))
    assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(0.1)


def test_comparing_and_validating_use_the_graphs_own_memory():
    model = model_named("mamba2_large")
    eager, graphs = (
        peak_on_card(model, model.params, small_market(), best_device(), engine)
        for engine in ("eager", "graphs")
    )
    assert graphs < 1.4 * eager


@pytest.mark.parametrize("name", ["mamba2", "tft", "dqn", "lstm"])
def test_trials_that_have_ended_hold_no_memory(name, stepper):
    def held_after(trials):
        for _ in range(trials):
            fallbacks_of(model_named(name), stepper)
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    assert held_after(1) >= held_after(3)
