"""A Ray of our own that stays on loopback and ends with us, or a cluster that the user named."""

import logging
import os
import secrets
import signal
import site
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from runner.errors import InputError, SpotswarmError

# Ray reads several of these when it is imported, so import this module before Ray.
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # Ray's default puts training behind everything else
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # or a relative path to the bucket's key file would be lost
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # Tune's state is scratch; the journal resumes a search
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, on every system
_PACKAGE = Path(__file__).resolve().parents[2]
_REAL_HOME = "SPOTSWARM_REAL_HOME"
_MARK = "SPOTSWARM_RAY"
_START_TRIES = 3  # Ray gives itself 30 s, which a busy machine can miss
_TOKEN = secrets.token_hex(32)  # keeps this machine's other users out; Ray reads it only once
# Ray would start a worker for each core and wait for them, but Tune's trials get new ones.
_NO_IDLE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
# These feed only Ray's dashboard, which we do not start, and would take CPU time from the trials.
_NO_METRICS = {
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "REPORTER_UPDATE_INTERVAL_MS": "3600000",
}
# Ray's autoscaler, dashboard server and log reader, which have no switch.
_UNUSED_SERVICES = ("start_monitor", "start_api_server", "start_log_monitor")
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@contextmanager
def local_ray(cpus: int, gpus: int = 0) -> Iterator[None]:
    """Start a private Ray. No process of it outlives this one, even after SIGKILL."""
    with ExitStack() as running:
        for tries_left in reversed(range(_START_TRIES)):
            try:
                running.enter_context(_private_ray(cpus, gpus))
                break
            except Exception as error:  # Ray raises the bare class
                if not tries_left:
                    raise SpotswarmError(
                        f"Ray did not start: {error}\nFree some CPU, memory and room in the "
                        "temporary folder, then repeat the command. search=none needs no Ray."
                    ) from error
        yield


@contextmanager
def _private_ray(cpus: int, gpus: int) -> Iterator[None]:
    os.environ.update(QUIET | LOOPBACK)
    import ray
    from ray._private import node, ray_constants, services

    ray_constants.ENABLE_RAY_CLUSTER = False  # in case Ray was imported before we set LOOPBACK
    # Outside our process group, Ray outlasts a signal while the trials save.
    apart = partial(services.ConsolePopen, start_new_session=True)
    skipped: dict[str, Any] = dict.fromkeys(_UNUSED_SERVICES, lambda *_, **__: None)
    with enclosure() as (scratch, private):
        try:
            # Workers find this package through a folder that holds nothing else.
            Path(scratch, "code").mkdir()
            Path(scratch, "code", _PACKAGE.name).symlink_to(_PACKAGE)
            with (
                environment(private | _NO_IDLE_WORKERS | {"RAY_AUTH_TOKEN": _TOKEN}),
                _signals_kept(),
                patch.object(services, "ConsolePopen", apart),
                patch.multiple(node.Node, **skipped),
            ):
                ray.init(
                    job_config=_importing_from(Path(scratch, "code")),
                    address="local",  # never SkyPilot's Ray, on a rented node
                    num_cpus=cpus,
                    num_gpus=gpus,
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                    _temp_dir=scratch,
                )
            yield
        finally:
            ray.shutdown()


@contextmanager
def joined_ray(address: str) -> Iterator[None]:
    """Join a running cluster, and leave it running. Its nodes need spotswarm installed."""
    os.environ.update(QUIET)
    import ray

    try:
        with _signals_kept():
            uninstalled = [_PACKAGE.parent] * (_PACKAGE.parent == Path.cwd())  # on rented nodes
            job = _importing_from(*uninstalled)
            ray.init(address, job_config=job, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(
            f"Could not join the Ray cluster at search.address={address}: {error}\n"
            "Give the head's host:port, and run this command on one of the cluster's nodes."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


def restore_home() -> None:
    """In a worker, undo the private HOME of `enclosure`. The user's folder is searched last."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if _REAL_HOME in os.environ:
        os.environ["HOME"] = os.environ[_REAL_HOME]


@contextmanager
def enclosure() -> Iterator[tuple[str, dict[str, str]]]:
    """A scratch folder and an environment for a Ray that must end when this block, or we, end."""
    # A socket's path has room for 107 bytes, and Ray's own part of it takes up to 68.
    short = tempfile.gettempdir() if len(tempfile.gettempdir()) < 24 else "/tmp"
    scratch = tempfile.mkdtemp(prefix="swarm", dir=short)
    # Even with usage statistics off, Ray asks the clouds' metadata addresses who they are,
    # unless HOME holds this file. Trials get the real HOME back, for the bucket's credentials.
    Path(scratch, "ray_bootstrap_config.yaml").write_text("{}\n")
    private = {"HOME": scratch, _REAL_HOME: str(Path.home()), _MARK: scratch}
    private |= _ONE_THREAD | _NO_METRICS
    private["PYTHONUSERBASE"] = site.getuserbase()  # where `pip install --user` put us
    private["SPT_NOENV"] = "1"  # or a worker's title overwrites the mark that the reaper seeks
    command = [sys.executable, "-P", str(_PACKAGE / "reaper.py"), _MARK, scratch]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as reaper:
        try:
            yield scratch, private
        finally:
            reaper.communicate(b"done")


def _importing_from(*folders: Path) -> Any:
    """A job config whose workers have only `folders` added to their import path.

    Ray would put the working folder first, where a runner.py or statistics.py hides ours.
    """
    from ray.job_config import JobConfig

    class Closed(list[str]):
        def extend(self, more: object) -> None:
            """Take none of the folders that Ray adds."""

    job = JobConfig()
    job._py_driver_sys_path = Closed(map(str, folders))
    return job


@contextmanager
def _signals_kept() -> Iterator[None]:
    """Restore our SIGTERM handler, which checkpoints first. Ray's would exit at once."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set these variables within the block."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
