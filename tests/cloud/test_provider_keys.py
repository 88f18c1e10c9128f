"""What SkyPilot would copy to a machine at each provider, and the key that ends the machine."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from runner.cloud.checks import check_keys
from runner.cloud.provider_keys import key_fault
from runner.cloud.providers import SKY_PROVIDERS
from runner.errors import InputError, SpotswarmError
from runner.search.on_ray.nodes import Nodes
from tests.cloud.samples import SPOT, give_key, write_catalogs
from tests.drive import ROOT, need, spawned, spotswarm
from tests.rehearsal import planted

LAMBDA_KEY = ".lambda_cloud/lambda_keys"
KEYED = ("lambda", "paperspace", "digitalocean", "shadeform", "nebius")
# SkyPilot downloads any of these that is missing.
SIDE_TABLES = {
    "common/accelerators.csv": "AcceleratorName,Clouds\n",
    "common/metadata.csv": "GPU,MemoryGB,Manufacturer\n",
    "aws/az_mappings-default.csv": (
        "AvailabilityZone,AvailabilityZoneName\nuse1-az1,us-east-1a\nuse1-az2,us-east-1b\n"
    ),
}
# A stand-in for the API of both Lambda and Shadeform, in each process that imports `requests`.
ONE_KEY_WORKS = """
import io, requests

def request(self, method, url, headers, **_):
    answer = requests.Response()
    answer.status_code = 200 if "works" in str(headers) else 401
    answer.raw = io.BytesIO(b'{"data": [], "instances": [], "error": {"code": "", "message": ""}}')
    return answer

requests.Session.request = request
"""


def offline(*arguments, **options):
    """Python with a network of its own, which has only loopback."""
    command = [need("unshare", "-rn", "true"), "-rn", sys.executable]
    return spawned(*arguments, command=command, cwd=ROOT, **options)


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    """SkyPilot's config for a cluster at each provider, from a home that has keys for them all."""
    home = tmp_path_factory.mktemp("home")
    write_catalogs(home)
    for name, text in SIDE_TABLES.items():
        give_key(home, f".sky/catalogs/v8/{name}", text)
    for provider in SKY_PROVIDERS.values():
        own = provider.keys[0].removeprefix("~/")
        give_key(home, own, planted.MARK)
        give_key(home, f"{own}.machine", "set aside")
    planted.plant(home)
    allowed = [provider.cloud for provider in SKY_PROVIDERS.values()]
    give_key(home, ".sky/config.yaml", json.dumps({"allowed_clouds": allowed}))
    env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    done = offline(
        "-m", "tests.cloud.dry_launch", env=env | {"HOME": str(home)} | planted.VARIABLES
    )
    assert done.code == 0, done.err
    return json.loads(done.out.splitlines()[-1])


def copied(cluster):
    """The text of each file by its place on the machine, without SkyPilot's own two."""
    mounts = cluster["file_mounts"].items()
    return {there: Path(here).read_text() for there, here in mounts if "/.sky/" not in there}


@pytest.mark.parametrize("name", SKY_PROVIDERS)
def test_a_machine_gets_no_file_but_the_key_set_aside_for_it(clusters, name):
    expected = {SKY_PROVIDERS[name].keys[0]: "set aside"} if name in KEYED else {}
    for nodes in (1, 2) if SKY_PROVIDERS[name].several_nodes else (1,):
        cluster = clusters[f"{name} {nodes}"]
        assert copied(cluster) == expected and planted.MARK not in json.dumps(cluster)
        assert ("login --identity" in str(cluster["setup_commands"])) == (name == "azure")
        assert ("public address" in cluster["setup_commands"][-1]) == (nodes == 2)


def test_the_users_own_tasks_still_get_what_skypilot_gives_them(clusters):
    files = copied(clusters["not ours"])
    assert "PRIVATE KEY" in files["~/.ssh/sky-cluster-key"]
    assert planted.MARK in files["~/.aws/credentials"] and planted.MARK in files[f"~/{LAMBDA_KEY}"]


def test_the_ssh_agent_is_not_forwarded_whatever_the_users_config_says(clusters, tmp_path):
    (tmp_path / "config").write_text("ForwardAgent yes\n")
    shown = spawned("-GF", tmp_path / "config", *clusters["ssh"], "box", command=[need("ssh")])
    assert "forwardagent no" in shown.out.splitlines()


@pytest.mark.parametrize(("address", "refused"), [("10.0.0.2", False), ("164.90.0.2", True)])
def test_nodes_with_public_addresses_stop_before_either_ray(clusters, tmp_path, address, refused):
    give_key(tmp_path, ".sky/python_path", sys.executable)
    ip = need("ip")
    network = f"{ip} link set lo up; {ip} address add {address} dev lo; "
    network += f"{ip} route add default dev lo src {address}; "
    script = network + clusters["lambda 2"]["setup_commands"][-1]
    unshare = [need("unshare", "-rn", "true"), "-rn", "bash", "-ec"]
    done = spawned(script, command=unshare, env=os.environ | {"HOME": str(tmp_path)})
    assert (done.code, f"public address {address}" in done.err) == (int(refused), refused), done.err

    if refused:
        with pytest.raises(SpotswarmError, match="public address"):
            Nodes(("10.0.0.1", address), 0, "token")


def test_a_provider_whose_machines_have_no_identity_needs_a_second_key(home):
    need("rsync")
    give_key(home, LAMBDA_KEY, "api_key = secret_laptop_0123456789abcdef")
    job = ("provider=lambda", "provider.hold_days=0", "gpu=h100", "plan.hours=0.1")
    answer = spotswarm(*job, "approve=true")
    assert answer.code == 2 and "lambda_keys.machine" in "".join(answer.err.split())

    at_lambda = replace(SPOT, provider="lambda")
    assert check_keys([SPOT, at_lambda], "runs", 10, 24) == (SPOT,)
    give_key(home, f"{LAMBDA_KEY}.machine", "# a copy\napi_key=secret_laptop_0123456789abcdef")
    with pytest.raises(InputError, match="your own key"):
        check_keys([at_lambda, SPOT], "runs", 10, 24)
    give_key(home, f"{LAMBDA_KEY}.machine", "api_key = secret_machines_fedcba9876543210")
    assert check_keys([at_lambda, SPOT], "runs", 10, 24) == (at_lambda, SPOT)
    assert [name for name in SKY_PROVIDERS if key_fault(name)] == list(KEYED[1:])


@pytest.mark.parametrize(("name", "form"), [("lambda", "api_key = {}"), ("shadeform", "{}")])
def test_a_second_key_that_its_provider_rejects_is_refused(home, name, form):
    give_key(home, "stand-in/sitecustomize.py", ONE_KEY_WORKS)
    own = SKY_PROVIDERS[name].keys[0].removeprefix("~/")
    script = (
        f"import runner.cloud.backends.skypilot.client as c; c.require_key_for_machines({name!r})"
    )
    for own_key, second in (("works", "revoked"), ("revoked", "works")):
        give_key(home, own, form.format(own_key))
        give_key(home, f"{own}.machine", form.format(second))
        done = offline("-c", script, env=os.environ | {"PYTHONPATH": f"{home}/stand-in:{ROOT}"})
        assert (done.code == 0, "not accept" not in done.err) == (second == "works",) * 2, done.err
