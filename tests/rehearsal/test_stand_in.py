"""The stand-in's API as SkyPilot's RunPod driver sees it, with no machines behind the pods."""

import threading
from collections.abc import Iterator

import pytest
import runpod
from sky.provision.runpod import utils as driver

from tests.rehearsal import runpod_api
from tests.rehearsal.account import Account, Rental


class Machines:
    def __init__(self) -> None:
        self.running = 0

    def boot(self, rental: Rental, start_command: str) -> "Machines":
        self.running += 1
        return self

    def kill(self) -> None:
        self.running -= 1


@pytest.fixture
def machines() -> Machines:
    return Machines()


@pytest.fixture
def account(machines: Machines, monkeypatch: pytest.MonkeyPatch) -> Iterator[Account]:
    account = Account(machines.boot)
    with runpod_api.server(account, "127.0.0.1", 0) as server:
        monkeypatch.setenv("RUNPOD_API_BASE_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield account
        server.shutdown()


def rent(cluster: str, spot: bool, instance_type: str = "1x_RTX4090_SECURE") -> str:
    place = {"region": "US", "zone": "US-TX-3", "disk_size": 20, "image_name": "any", "ports": None}
    access = {"public_key": "ssh-rsa AAAA", "docker_login_config": None}
    return driver.launch(
        cluster, "head", instance_type, preemptible=spot, bid_per_gpu=0.3, **place, **access
    )


def test_the_log_says_what_was_rented_and_why_it_ended(account, machines):
    account.preempt(rent("a", spot=True))
    driver.remove(rent("b", spot=False, instance_type="2x_RTX3090_SECURE"))

    assert [(r.name, r.gpu, r.spot, r.usd_per_hour, r.ending) for r in account.rentals()] == [
        ("a-head", "RTX4090", True, 0.30, "preempted"),
        ("b-head", "RTX3090", False, 0.90, "terminated"),
    ]
    assert driver.list_instances() == {}
    assert machines.running == 0


def test_an_exited_pod_stays_listed_but_is_billed_no_further(account, machines):
    pod_id = rent("a", spot=True)
    account.leave_exited(pod_id)
    at_exit = account.rentals()
    assert driver.list_instances()[pod_id]["status"] == "EXITED"

    driver.remove(pod_id)
    assert account.rentals() == at_exit
    assert driver.list_instances() == {}
    assert machines.running == 0


def test_refusing_spot_spares_on_demand_and_other_cards(account):
    account.refuse_spot("RTX4090")
    with pytest.raises(runpod.error.QueryError, match="No spot"):
        rent("a", spot=True)
    rent("a", spot=False)
    rent("b", spot=True, instance_type="1x_RTX3090_SECURE")
    account.allow_spot("RTX4090")
    rent("a", spot=True)

    rented = [(rental.name, rental.spot) for rental in account.rentals()]
    assert rented == [("a-head", False), ("b-head", True), ("a-head", True)]


def test_a_wrong_key_is_refused(account):
    with pytest.raises(runpod.error.AuthenticationError):
        runpod.get_pods(api_key="wrong")
