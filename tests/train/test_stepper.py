import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import pytest

from runner.train import forecasting, trading
from runner.train.loop import train
from runner.train.spec import TrainSpec
from runner.train.stepper import SharedStepper
from tests.learning import CPU, small, small_market


@pytest.mark.parametrize(
    ("name", "module", "backtest"),
    [("gru", forecasting, "best_merit"), ("ppo", trading, "merit")],
)
def test_a_backtest_runs_in_its_trials_own_thread(name, module, backtest, monkeypatch):
    real, threads = getattr(module, backtest), []

    def watched(*arguments):
        threads.append(threading.current_thread())
        return real(*arguments)

    monkeypatch.setattr(module, backtest, watched)
    model, dataset = small(name), replace(small_market(), metric="sharpe")
    train(model, model.params, dataset, TrainSpec(2, 1), seed=0, device=SharedStepper(CPU))
    assert threads == [threading.current_thread()] * 2


def test_an_error_between_turns_reaches_the_caller_and_the_stepper_goes_on():
    def work():
        yield

    stepper, answers = SharedStepper(CPU), []
    broken_stream = SimpleNamespace()

    def ask():
        with pytest.raises(AttributeError):
            stepper.run(work(), broken_stream)
        answers.append(stepper.call(lambda: "alive"))

    caller = threading.Thread(target=ask, daemon=True)
    caller.start()
    caller.join(30)
    assert answers == ["alive"]


def test_slow_turns_get_no_more_time_than_quick_ones(monkeypatch):
    clock = SimpleNamespace(now=0)
    clock.perf_counter = lambda: clock.now
    monkeypatch.setattr("runner.train.stepper.time", clock)
    stepper, begun, spent = SharedStepper(CPU), set(), {1: 0, 100: 0}

    def work(seconds):
        begun.add(seconds)
        while sum(spent.values()) < 10_000:
            clock.now += seconds
            if len(begun) == 2:
                spent[seconds] += seconds
            yield

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda seconds: stepper.run(work(seconds), None), spent))
    assert spent[1] == pytest.approx(spent[100], abs=200)
