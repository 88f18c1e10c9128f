"""Our calls to SkyPilot, in plain data. Importing this takes seconds; the first call may start
SkyPilot's API server, which stays."""

import io
import logging
import os
import re
import shutil
import site
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner.cloud.backend import MachineStatus
from runner.cloud.backends.skypilot.environment import bypassing_proxy, server_environment
from runner.cloud.backends.skypilot.order import DRIVERS
from runner.cloud.backends.skypilot.task import QUIET
from runner.cloud.pricing.catalog import CATALOG_HOURS
from runner.cloud.provider_keys import key_file, key_files, needs_key
from runner.cloud.providers import PROVIDERS
from runner.cloud.providers.base import Provider
from runner.errors import InputError, OutageError, RejectedError

# SkyPilot reads these as it is imported, and its server inherits them.
os.environ.update(QUIET | {"SKYPILOT_MINIMIZE_LOGGING": "1"})
os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
os.environ.update(bypassing_proxy(os.environ))

import sky
import sky.catalog.common
import sky.server.common
import yaml
from sky import global_user_state, skypilot_config
from sky.jobs import state as jobs_state
from sky.utils import command_runner, controller_utils, registry

from runner.cloud.backends.skypilot import plugin

_PLUGINS = "SKYPILOT_SERVER_PLUGINS_CONFIG"
_PLUGIN = {"class": f"{plugin.__name__}.{plugin.Drivers.__name__}"}
# The clouds whose keys one of SkyPilot's settings can keep at home.
_WITHHELD = ("aws", "azure", "gcp", "kubernetes", "nebius", "oci", "ssh", "vast")
_HISTORY_DAYS = 62
_AUTODOWN_MINUTES = 11  # behind the machine's own guard, in case that fails
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")
Cluster = dict[str, Any]  # a row of SkyPilot's history
logging.getLogger("sky").setLevel(logging.CRITICAL)
plugin.install_drivers()  # some calls are answered in this process


@dataclass(frozen=True)
class ManagedJob:
    number: int
    status: str
    over: bool
    failure: str | None


@contextmanager
def calling(purpose: str) -> Iterator[None]:
    """Silence SkyPilot's printing, and turn whatever it or a cloud's SDK raises into an outage."""
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        raise OutageError(f"SkyPilot could not {purpose}: {plain(str(error))}") from error


def plain(text: str) -> str:
    """The text without terminal colours."""
    return _COLOURS.sub("", text).strip()


def refresh_catalog(cloud: str) -> None:
    with calling(f"fetch its catalog of {cloud}"):
        sky.catalog.common.read_catalog(f"{cloud}/vms.csv", CATALOG_HOURS).head()


def _start_server(*_: object) -> None:
    """Start SkyPilot's server from a child process, so that it inherits none of our secrets."""
    script = "import sky.server.common as server; server._start_api_server()"
    command, env = [sys.executable, "-P", "-c", script], server_environment()
    env[_PLUGINS] = str(_plugins_file())
    started = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    if started.returncode:
        raise RuntimeError(" ".join(started.stderr.decode(errors="replace").splitlines()[-2:]))
    sky.server.common.get_api_server_status_response.cache_clear()
    sky.server.common.check_server_healthy()


def _plugins_file() -> Path:
    """Write a list of the user's plugins and ours. The user's own file is not changed."""
    theirs = Path(os.environ.get(_PLUGINS, "~/.sky/plugins.yaml")).expanduser()
    config = (yaml.safe_load(theirs.read_bytes()) if theirs.exists() else None) or {}
    others = [each for each in config.get("plugins") or () if each != _PLUGIN]
    file = Path("~/.sky/generated/spotswarm-plugins.yaml").expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(yaml.safe_dump(config | {"plugins": [*others, _PLUGIN]}))
    return file


sky.server.common._start_api_server = _start_server  # any call may find the server gone


def ensure_server() -> None:
    """Start the server if it is not running, as after a reboot. Its controller then resumes."""
    if not sky.server.common.is_api_server_local():
        raise InputError(
            "SkyPilot is logged in to a remote API server, whose machines we cannot account for. "
            "Run: sky api logout"
        )
    with calling("start its server"):
        sky.server.common.check_server_healthy_or_start_fn()


def drivers_fault() -> str | None:
    """What is wrong, if a server is running without our plugin. It starts none."""
    with calling("list its plugins"):
        try:
            sky.server.common.check_server_healthy()
        except sky.exceptions.ApiServerConnectionError:
            return None
        loaded = sky.server.common.make_authenticated_request("GET", "/api/plugins").json()
    if DRIVERS in ((each.get("name"), each.get("version")) for each in loaded["plugins"]):
        return None
    return (
        "SkyPilot's server is running without this release's plugin, which keeps your keys from "
        "rented machines. Run `sky api stop`, and repeat the command, which starts it with that."
    )


def credentials_fault(cloud: str) -> str | None:
    """Why the cloud refuses the credentials. It starts no server, whose settings would stick."""
    with calling("check the credentials"):
        driver = registry.CLOUD_REGISTRY.from_str(cloud)
        works, reason = driver.check_credentials(sky.clouds.CloudCapability.COMPUTE)
    return None if works else plain(str(reason))


def require_key_for_machines(name: str) -> None:
    """Refuse a key with which a machine could not end itself. It is tried in a home of its own."""
    if not needs_key(name):
        return
    provider = PROVIDERS[name]
    script = f"import sys, {__name__} as sky; sys.exit(sky.credentials_fault({provider.cloud!r}))"
    own_settings = ("XDG_CONFIG_HOME", "SKYPILOT_GLOBAL_CONFIG", "SKYPILOT_CONFIG")
    env = {key: value for key, value in server_environment().items() if key not in own_settings}
    with tempfile.TemporaryDirectory() as home:
        for there, here in key_files(name).items():
            copy = Path(home, there.removeprefix("~/"))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(here, copy)
        env |= {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
        command = [sys.executable, "-P", "-c", script]
        tried = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    if tried.returncode:
        raise RejectedError(
            f"{provider.title} cannot be reached, or does not accept the key in {key_file(name)}. "
            "A machine could not end itself with that, so put a working key there."
        )


def require_accepted(providers: Sequence[str]) -> None:
    """Refuse providers whose credentials the running SkyPilot does not accept."""
    clouds = {PROVIDERS[name].cloud: PROVIDERS[name] for name in providers}
    ensure_server()
    if fault := drivers_fault():
        raise InputError(fault)
    with calling("check the credentials"):
        workspaces = sky.get(sky.client.sdk.check(tuple(clouds), verbose=False))
    able = {n.lower() for found in workspaces.values() for n, a in found.items() if "compute" in a}
    for cloud in sorted(clouds.keys() - able):
        raise RejectedError(
            f"{clouds[cloud].title} cannot be reached, does not accept your credentials, or is "
            f"left out by SkyPilot's allowed_clouds; `sky check {cloud}` says which. "
            f"For a new key, {clouds[cloud].sign_in}"
        )
    for name in dict.fromkeys(providers):
        require_key_for_machines(name)


def has_local_controller() -> bool:
    """Whether the running server has a local controller. The settings may have changed since."""
    return bool(controller_utils.is_jobs_consolidation_mode())


def withholding_keys(cloud: str) -> Any:
    """Settings that back up our plugin, should a job be recovered by a server that lacks it."""
    withheld = {other: {"remote_identity": "NO_UPLOAD"} for other in _WITHHELD if other != cloud}
    # A machine would need the user's key to fetch its folder from SkyPilot's own bucket.
    jobs = {"jobs": {"force_disable_cloud_bucket": True}}
    return skypilot_config.override_skypilot_config(withheld | jobs)


def submit(
    config: dict[str, Any], secrets: dict[str, str], provider: Provider, managed: bool
) -> None:
    """Launch a task as a managed job or as a plain cluster, without waiting for a machine."""
    if fault := drivers_fault():
        raise OutageError(fault)
    with calling("submit the job"):
        if managed and not has_local_controller():
            raise RuntimeError("its server was restarted without the local jobs controller.")
        with withholding_keys(provider.cloud):
            # By default a managed job may be given a token for the user's SkyPilot server.
            task = sky.Task.from_yaml_config(deepcopy(config) | {"api_server_access": False})
            task.update_secrets(secrets)
            if managed:
                sky.get(sky.jobs.launch(task, name=config["name"]))
            elif provider.api:  # autodown would need the account's key, and the watchdog does not
                sky.launch(task, config["name"])
            else:
                minutes = _AUTODOWN_MINUTES
                sky.launch(task, config["name"], idle_minutes_to_autostop=minutes, down=True)


def history(clusters: Sequence[str] | None = None) -> list[tuple[Cluster, MachineStatus]]:
    """Each machine with its cluster, oldest first, from the local server's database.

    SkyPilot knows no submissions, so each counts as of the first.
    """
    with calling("list its clusters"):
        if clusters is None:
            every = global_user_state.get_clusters_from_history(_HISTORY_DAYS)
            clusters = [row["name"] for row in every]
        found = []
        for row in global_user_state.get_clusters_from_history(cluster_names=list(clusters)):
            up = row["status"] is not None and row["status"].value == "UP"
            intervals = row["usage_intervals"] if row["resources"] else None
            for index, (start, end) in enumerate(intervals or ()):
                name = f"{row['cluster_hash']}-{index}"
                found.append((row, MachineStatus(name, 1, start, end, up and end is None)))
    return sorted(found, key=lambda pair: (pair[1].start, pair[1].end is None, pair[1].end))


def has_cluster(name: str) -> bool:
    """Whether SkyPilot knows the cluster. A stopped one counts, since its disk is billed."""
    with calling("list its clusters"):
        return bool(global_user_state.cluster_with_name_exists(name))


def managed_job(name: str) -> ManagedJob | None:
    """Read from the local controller's database. Asking the server costs seconds of CPU."""
    with calling("list its jobs"):
        for number in jobs_state.get_all_job_ids_by_name(name):
            if status := jobs_state.get_status(number):
                reason = jobs_state.get_failure_reason(number)
                return ManagedJob(number, status.value, status.is_terminal(), reason)
    return None


def cancel_job(job_id: int) -> None:
    with calling("cancel the job"):
        sky.get(sky.jobs.cancel(job_ids=[job_id]))


def log(name: str, managed: bool) -> str:
    """The log of a managed job or of a plain cluster."""
    job, text = managed_job(name) if managed else None, io.StringIO()
    with calling("read the log"):
        if job:
            sky.jobs.tail_logs(job_id=job.number, follow=False, output_stream=text)
        elif not managed:
            sky.tail_logs(name, None, follow=False, output_stream=text)
    return plain(text.getvalue())


def launch_request(cluster: str) -> tuple[bool, BaseException | None]:
    """Whether a plain cluster is still being launched, and what its launch raised."""
    with calling("list its requests"):
        requests = sky.api_status(all_status=True, cluster_name=cluster)
    for request in requests:
        if request.name.endswith("launch"):
            if request.status == "FAILED":
                try:
                    sky.get(request.request_id)
                except Exception as error:
                    return False, error
            return request.status not in ("SUCCEEDED", "FAILED", "CANCELLED"), None
    return False, None


def cluster_job(cluster: str) -> str | None:
    """The status of a plain cluster's job. Failing that, SkyPilot asks whether it still exists."""
    with suppress(OutageError), calling("read the job's status"):
        if status := next(iter(sky.get(sky.job_status(cluster)).values())):
            return str(status.value)
    with calling("refresh the cluster"):
        sky.get(sky.status([cluster], refresh=sky.StatusRefreshMode.FORCE))
    return None


def down(cluster: str, *, purge: bool = False) -> None:
    """With `purge`, SkyPilot forgets the cluster even if its driver fails."""
    with calling("end the machine"), suppress(sky.exceptions.ClusterDoesNotExist):
        sky.get(sky.down(cluster, purge=purge))


def ssh_command(cluster: str) -> list[str] | None:
    """The ssh command for a cluster, ending with user@host. It needs no line in ~/.ssh/config."""
    with calling("find the machine"):
        record = global_user_state.get_cluster_from_name(cluster)
        if record is None or not record["cluster_ever_up"]:
            return None
        runner = record["handle"].get_command_runners(force_cached=True)[0]
        mode = command_runner.SshMode.NON_INTERACTIVE
        return list(runner.ssh_base_command(ssh_mode=mode, port_forward=None, connect_timeout=10))
