"""The manual's calls, as they are written, by a grpcurl that knows only the address and token."""

import json
import os
import signal
import subprocess

import onnx

from runner import load
from runner.serve.rpc.access import token_file
from tests.drive import ROOT, SPOTSWARM, bars_file, spotswarm
from tests.manual import blocks
from tests.serve.calls import ONLY_THE_SERVICE, Caller
from tests.services import grpcurl
from tests.services.programs import running


def test_grpcurl_plans_submits_watches_downloads_and_cancels(folder):
    (folder / "server/data").mkdir(parents=True)
    bars_file(folder / "server/data/ES.parquet")
    (script,) = (each.text for each in blocks(ROOT / "docs/service.md") if each.language == "shell")
    own = {
        name: os.environ[name] for name in ("SPOTSWARM_HOME", "PYTHONPATH") if name in os.environ
    }
    call, command = Caller("127.0.0.1:9478", ""), [*SPOTSWARM, *ONLY_THE_SERVICE]
    with running(command, folder / "server", call.wait_until_up, own, signal.SIGTERM):
        call.token = token_file().read_text()
        env = {"PATH": f"{grpcurl.install()}:{os.defpath}", "TOKEN": call.token}
        shell = ["bash", "-eo", "pipefail", "-c", script]
        worst_case, *lines = subprocess.check_output(shell, env=env, text=True).splitlines()
        done, cancelled = call("List").jobs
        assert [*call.events(cancelled.job_id)][-1]["state"] == "cancelled"

        client = (f"server={call.address}", "output=json")
        exported = spotswarm("export", *client, f"run={done.job_id}").record
        assert spotswarm("costs", *client).record["cap_usd"] == call("Costs").left_usd == 50

    events = [json.loads(line) for line in lines[: done.seq]]
    assert 0 < float(worst_case) <= 10 and events[-1]["exit_code"] == 0
    assert [event["epoch"] for event in events if event["event"] == "epoch"] == [1, 2]
    assert [load(folder / "bundle").run_id] == done.run_ids == [exported["run_id"]]
    onnx.checker.check_model(exported["onnx"])
