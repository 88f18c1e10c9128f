"""Faults that were reported against similar tools. `pytest -m known_failure` runs all their tests.

Most are marked where they belong. Here are those that have no other home.
"""

import gc
import re
import socket
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import safetensors.torch
import torch
import yaml
from filelock import FileLock

from benchmarks.memory import measure_peak
from runner.cloud.agent import heartbeat, install
from runner.cloud.agent.guard import NodeState
from runner.cloud.backend import Heartbeat
from runner.cloud.backends.skypilot import task
from runner.cloud.machine import job_environment
from runner.config.composer import Composer
from runner.hardware import CUDA_CONTEXT_GB, GB
from runner.ingest.load import load_bars
from runner.ledger.ledger import Ledger
from runner.ledger.records import Rental, RunShare, Submission
from runner.models.base import Forecaster
from runner.renting.monitor import lock_of
from runner.runs import Run
from runner.search.on_ray.cluster import local_ray
from runner.search.on_ray.layout import Cluster
from runner.search.sizing import HEADROOM
from runner.search.spec import SearchSpec
from runner.store.checkpoints import Checkpoints
from runner.store.files import Store
from runner.train.outcome import Card
from runner.train.spec import MemoryTerm, TrainSpec
from runner.train.workload import NetworkWorkload
from tests.cloud.samples import SPOT, a_launch, give_key, write_catalogs
from tests.drive import ONCE, ROOT, TOY, need, spotswarm
from tests.learning import CPU, small, small_market

REPORTS = {
    "skypilot-org/skypilot": (8592, 4525, 4914, 4904, 7318, 10370, 7837, 2722),
    "ray-project/ray": (30861, 40585, 36062, 37574, 23971),
    "hydra-ecosystem/hydra": (3328, 2284, 2125),
    "safetensors/safetensors": (657,),
    "state-spaces/mamba": (89,),
    "AI4Finance-Foundation/FinRL": (938,),
    "microsoft/qlib": (770,),
    "sktime/pytorch-forecasting": (1112,),
}
RENTAL = ("gpu=rtx4090", "provider=runpod", "plan.hours=2")


def test_every_report_has_a_test():
    sources = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    marks = " ".join(re.findall(r"(?m)^@pytest.mark.known_failure\((.*)\)$", sources))
    wanted = {f"{project} {number}" for project, numbers in REPORTS.items() for number in numbers}
    assert set(re.findall(r'"(.*?)"', marks)) == wanted


@pytest.fixture
def home(folder, monkeypatch):
    """With SkyPilot's catalogs and no key. Importing SkyPilot is an error."""
    monkeypatch.setenv("HOME", str(folder / "home"))
    monkeypatch.setitem(sys.modules, "sky", None)
    monkeypatch.setattr("runner.cloud.pricing.cards.cards_here", list)
    write_catalogs(folder / "home")
    return folder / "home"


def plan(*overrides):
    answer = spotswarm("task=plan", *RENTAL, *overrides)
    assert answer.code == 0, answer.err
    return " ".join(answer.out.split())


@pytest.mark.known_failure("skypilot-org/skypilot 8592")
def test_no_task_mounts_a_bucket():
    tasks = [yaml.safe_load(file.read_text()) for file in (ROOT / "sky").glob("*.yaml")]
    for provider in ("runpod", "vast"):
        offer = replace(SPOT, provider=provider)
        launch = a_launch(store="s3://bucket/runs", offers=(offer,))
        made = [task.submission_task(launch, Submission(1, 0, 0.0, 1.0), Path("/workdir"))]
        made += [task.own_task(offer, launch.store, Path("/workdir"), None, 1.0)]
        assert [each["envs"]["SPOTSWARM_STORE"] for each in made] == [launch.store] * 2
        tasks += made
    assert [key for each in tasks for key in each if key in ("file_mounts", "volumes")] == []


@pytest.mark.known_failure("skypilot-org/skypilot 4525")
def test_the_plan_shows_where_the_controller_runs_and_what_it_costs(bucket, home, account):
    give_key(home)
    assert "Controller None, for $0" in plan()
    store = f"store={bucket}"
    assert "Controller SkyPilot's, on this machine, for $0" in plan(store)
    (home / ".sky/config.yaml").write_text("jobs: {controller: {resources: {cpus: 4}}}")
    assert "Controller None, for $0" in plan(store)  # rather than one that is rented


@pytest.mark.known_failure("skypilot-org/skypilot 4914", "skypilot-org/skypilot 4904")
def test_the_plan_calls_its_prices_estimates_and_names_their_source(home, account):
    assert re.search(
        r"Estimates, from reference prices of [\w -]*20\d\d", plan("plan.prices=reference")
    )
    give_key(home)
    assert re.search(r"Estimates, from [^.]*live", plan())


@pytest.mark.known_failure("skypilot-org/skypilot 7318")
def test_status_flags_a_machine_that_has_fallen_silent(home, folder):
    now = time.time()
    launch = a_launch(created=now - 1000, store=str(folder / "runs"))
    Ledger().reserve(launch, 100, 0)
    launch.submissions = [Submission(1, 0, now - 1000, now + 1000)]
    launch.rentals = [Rental("m", 1, now - 990, now, True, None, True, None, 0.1)]
    Ledger().save(launch)

    def warnings(age):
        beat = Heartbeat(1, began=now - 900, beat=time.time() - age)
        folder = heartbeat.heartbeat_folder(launch.store, launch.name)
        heartbeat.write_heartbeat(folder, "1-a.json", beat)
        with FileLock(lock_of(launch.name).lock_file):  # as a supervisor that hangs holds it
            return spotswarm("task=status").err

    assert warnings(0) == ""
    assert f"{launch.name} has had no heartbeat for 10 minutes" in warnings(600)


@pytest.mark.known_failure("skypilot-org/skypilot 10370")
def test_the_hours_of_an_earlier_attempt_count_after_a_restart(home, folder, account):
    need("rsync")
    give_key(home)
    (job,) = Composer().jobs(RENTAL)
    shares = (RunShare(Run.of(job, load_bars(job.dataset)).id, "mamba2", 6, 1.0),)
    launch = a_launch(created=time.time(), store=str(folder / "runs"), runs=shares)
    Ledger().reserve(launch, 100, 0)
    launch.submissions, launch.outcome = [Submission(1, 0, 0.0, 1.0, ended=1.0)], "stopped"
    launch.rentals = [Rental("m", 1, 0.0, 3 * 3600.0, False, None, True, None, 0.9)]
    Ledger().save(launch)

    refused = spotswarm(*RENTAL, "budget.hours=4")
    assert refused.code == 3 and "budget.hours leaves 1.00" in refused.err
    assert "approve=true" in spotswarm(*RENTAL, "budget.hours=6").err


@pytest.mark.known_failure("skypilot-org/skypilot 2722")
def test_a_rented_machine_installs_into_an_environment_of_its_own(home, monkeypatch):
    *_, create, fill = install.install_commands(8.9)
    own = home / "spotswarm-venv"
    assert create[1] == "venv" and create[-1] == str(own)
    assert fill[fill.index("--python") + 1] == str(own / "bin/python")
    monkeypatch.setenv("RAY_ADDRESS", "SkyPilot's")
    assert "RAY_ADDRESS" not in job_environment(NodeState())


@pytest.fixture(scope="module")
def other_ray():
    """Our Ray, with one GPU in its books, while the environment names another's address."""
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ADDRESS", f"127.0.0.1:{other.getsockname()[1]}")
        with local_ray(cpus=4, gpus=1):
            yield other


@pytest.mark.known_failure("skypilot-org/skypilot 2722")
def test_a_search_never_joins_a_ray_that_is_already_there(other_ray):
    other_ray.setblocking(False)
    with pytest.raises(BlockingIOError):
        other_ray.accept()


@pytest.mark.known_failure("ray-project/ray 37574")
@pytest.mark.usefixtures("other_ray")
def test_a_trials_share_of_the_card_follows_from_its_measured_peak(monkeypatch):
    model = replace(small("ppo"), memory=(MemoryTerm(100 * GB),))  # a formula that is far off
    peak = measure_peak(model, model.params, small_market(), CPU)
    card = round(3.5 * (peak + CUDA_CONTEXT_GB * GB) / (1 - HEADROOM))
    root = str(ROOT)

    class OnACard(NetworkWorkload):
        def probe(self, engine):
            """The real one, in a Ray worker, on a card whose tensors are the CPU's."""
            sys.path.append(root)
            from benchmarks.memory import measure_peak

            with (
                mock.patch("runner.train.device.card_of", return_value=Card("GPU-0", card / GB)),
                mock.patch("runner.train.workload.peak_on_card", lambda *a: measure_peak(*a[:4])),
                mock.patch("torch.cuda.mem_get_info", return_value=(card, card)),
            ):
                return super().probe(engine)

    monkeypatch.setattr("runner.hardware.free_ram_gb", lambda: 64.0)
    layout = Cluster(OnACard(model, small_market(), TrainSpec()), SearchSpec()).for_eager(None)
    assert (layout.packing.per_card, layout.packing.limit) == (3, "GPU memory")
    assert peak < layout.card_fraction * card < card / 3


@pytest.mark.known_failure("ray-project/ray 23971")
@pytest.mark.parametrize("trouble", ["none", "too_large"])
def test_a_trial_that_has_ended_holds_no_tensor_when_the_card_is_emptied(bars, trouble):
    def networks():
        return sum(issubclass(type(each), Forecaster) for each in gc.get_objects())

    gc.collect()
    before, held = networks(), []
    with mock.patch("runner.search.worker.torch", wraps=torch) as seen:
        seen.OutOfMemoryError = torch.OutOfMemoryError
        seen.cuda = mock.Mock(empty_cache=lambda: held.append(networks()))
        spotswarm(*TOY, bars, *ONCE, f"model.params.trouble={trouble}")
    assert held == [before]


@pytest.mark.known_failure("hydra-ecosystem/hydra 3328")
def test_a_sweep_that_is_run_again_trains_only_its_unfinished_jobs(bars, folder):
    sweep = (*TOY, bars, *ONCE, "model.params.log=steps", "output=json", "-m")
    assert spotswarm(*sweep, "seed=0,1").code == 0
    steps = len((folder / "steps").read_text().splitlines())
    records = spotswarm(*sweep, "seed=0,1,2").records
    assert [record["resumed"] for record in records] == [True, True, False]
    assert len((folder / "steps").read_text().splitlines()) == steps * 3 / 2


@pytest.mark.known_failure("safetensors/safetensors 657")
def test_an_lstm_that_is_packed_as_cudnn_packs_it_comes_back_from_a_checkpoint(tmp_path):
    packed, fresh = torch.nn.LSTM(3, 4), torch.nn.LSTM(3, 4)
    flat = torch.nn.utils.parameters_to_vector(packed.parameters()).detach()
    torch.nn.utils.vector_to_parameters(flat, packed.parameters())
    assert len({weight.untyped_storage().data_ptr() for weight in packed.parameters()}) == 1
    with pytest.raises(RuntimeError):
        safetensors.torch.save_model(packed, tmp_path / "plain.safetensors")

    checkpoints = Checkpoints(Store.at(tmp_path / "checkpoints"))
    checkpoints.save(1, packed.state_dict(), {})
    fresh.load_state_dict(checkpoints.latest()[0])
    inputs = torch.randn(5, 3)
    assert torch.equal(fresh(inputs)[0], packed(inputs)[0])
