"""Someone who runs spotswarm in the rehearsal, with a folder, a ledger and a store of their own."""

import json
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from runner.cloud.agent.heartbeat import heartbeat_folder, read_heartbeats
from runner.cloud.agent.install import ALLOW_CPU
from runner.ledger.ledger import Ledger
from runner.store.files import Store
from tests.rehearsal.cloud import Cloud, wait_for

PATIENCE_SECONDS = 1800
RENT = ("provider=runpod", "gpu=rtx4090", "approve=true", "plan.hours=0.01")
AT_VAST = (*RENT, "provider=vast")
SECURE = (*RENT, "provider.tier=secure")
TINY = ("search=none", "search.threads=1", "train.epochs=1", "train.steps_per_epoch=20")


class Command:
    def __init__(self, arguments, folder: Path, env) -> None:
        name = f"command-{len(list(folder.glob('command-*.out'))) + 1}"
        self._out, self._err = folder / f"{name}.out", folder / f"{name}.err"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                arguments, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )

    @property
    def said(self) -> str:
        return self._err.read_text()

    @property
    def printed(self) -> str:
        return self._out.read_text()

    def wait_for(self, what, look, every=1.0):
        """Wait for something that must happen while the command runs."""

        def checked():
            found = look()
            assert found or self.process.poll() is None, f"It ended before {what}:\n{self.said}"
            return found

        return wait_for(what, checked, PATIENCE_SECONDS, every)

    def finish(self, code: int = 0) -> str:
        ended = self.process.wait(PATIENCE_SECONDS)
        assert ended == code, f"{self._out.read_text()}\n{self.said}"
        return self._out.read_text()

    def records(self, code: int = 0) -> list[dict]:
        return [json.loads(line) for line in self.finish(code).splitlines()]


class User:
    def __init__(self, cloud: Cloud, folder: Path) -> None:
        self.cloud, self.folder, self.commands = cloud, folder, []
        self.wrapper = ["env", "--default-signal=INT"]  # a background shell would ignore Ctrl-C
        self.store = f"{cloud.store}/{uuid.uuid4().hex[:8]}"
        self.env = cloud.env | {"SPOTSWARM_HOME": str(folder / "home"), ALLOW_CPU: "1"}
        self.ledger = Ledger(folder / "home/ledger.sqlite")

    def start(self, *arguments: str) -> Command:
        return self.program("spotswarm", *arguments, f"store={self.store}", "output=json")

    def program(self, name: str, *arguments: str) -> Command:
        command = Command(
            [*self.wrapper, Path(sys.executable).parent / name, *arguments], self.folder, self.env
        )
        self.commands.append(command)
        return command

    def launches(self):
        """Its own, without what another scenario started with plain SkyPilot."""
        months = (time.time() - 86400, time.time())
        found = {launch.name: launch for month in months for launch in self.ledger.current(month)}
        return [launch for launch in found.values() if launch.runs]

    def rentals(self):
        return [r for launch in self.launches() for r in self.cloud.rentals(f"{launch.name}-")]

    def pods(self):
        return [pod for launch in self.launches() for pod in self.cloud.pods(f"{launch.name}-")]

    def heartbeats(self):
        folders = (heartbeat_folder(launch.store, launch.name) for launch in self.launches())
        return [heartbeat for folder in folders for heartbeat in read_heartbeats(folder)]

    def has_checkpoint(self) -> bool:
        files = Store.at(self.store).list(recursive=True)
        return any("checkpoints" in name and name.endswith("manifest.json") for name in files)

    def job_process(self) -> psutil.Process | None:
        return self.process_of("runner.node")

    def process_of(self, module: str) -> psutil.Process | None:
        """A process in its pod, which the sandbox can see into."""
        names = {launch.name for launch in self.launches()}
        for process in psutil.process_iter(["cmdline"]):
            with suppress(psutil.Error):
                is_it = module in (process.info["cmdline"] or ())
                if is_it and process.environ().get("SPOTSWARM_LAUNCH") in names:
                    return process
        return None

    def hang_job(self) -> list[psutil.Process]:
        """Suspend the training process and its workers, if it has started. Its pulse goes on."""
        job = self.job_process()
        return suspend([job]) if job else []

    def assert_the_bill_replaces_the_estimate(self) -> None:
        later = f"bills.settle(Ledger(), time.time() + bills.SETTLED_SECONDS + {PATIENCE_SECONDS})"
        imports = (
            "import time; from runner.cloud import bills; from runner.ledger.ledger import Ledger"
        )
        self.program("python", "-c", f"{imports}; {later}").finish()
        billed = sum(rental.cost_usd for rental in self.rentals())
        assert abs(sum(launch.billed_usd for launch in self.launches()) - billed) < 0.002

    def assert_all_is_settled(self) -> None:
        assert self.launches() and all(launch.outcome for launch in self.launches())
        assert not self.pods()
        for launch in self.launches():
            assert_booked(launch, self.cloud.rentals(f"{launch.name}-"))
            assert all(each.driver == "ours" for each in self.rentals())
            assert launch.cost_usd <= launch.reserved_usd

    def go_home(self) -> None:
        """After a failed scenario, leave the two cores to the others."""
        for command in self.commands:
            command.process.kill()
            command.process.wait()
        for launch in self.ledger.open_launches():
            self.start("task=cancel", f"run={launch.name}", "approve=true").finish()


def assert_booked(launch, rentals) -> None:
    """Never below the stand-in's log, and at most 10% or 90 seconds a rental above it."""
    billed = sum(rental.cost_usd for rental in rentals)
    slack = sum(max(0.1 * r.cost_usd, r.usd_per_hour * 90 / 3600) for r in rentals)
    print(f"{len(rentals)} rentals: log ${billed:.5f}, ledger ${launch.cost_usd:.5f}")
    assert billed <= launch.cost_usd <= billed + slack, (launch.rentals, rentals)


def resume(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def suspend(processes: list[psutil.Process]) -> list[psutil.Process]:
    for process in processes:  # it grows: a parent that is suspended starts no further child
        with suppress(psutil.NoSuchProcess):
            process.suspend()
            processes += process.children()
    return processes
