"""A rental that another program drives through the service."""

import io
import signal
import tarfile
import threading
from itertools import pairwise

import runner
from runner.credentials import TOKEN
from tests.rehearsal.user import TINY
from tests.serve.calls import ONLY_THE_SERVICE, Caller
from tests.services.programs import free_port

EPOCHS = 6


def test_a_watcher_misses_nothing_across_a_preemption_and_a_kill_of_the_server(user):
    user.env[TOKEN], port = "a-token-for-this-test", free_port()
    call, events = Caller(f"127.0.0.1:{port}", user.env[TOKEN]), []

    def serve():
        server = user.start(*ONLY_THE_SERVICE, f"serve.grpc_port={port}")
        server.wait_for("its start", lambda: "The service is at" in server.said, every=0.2)
        call.wait_until_up()
        return server

    def of_kind(kind):
        return [event for event in events if event["event"] == kind]

    def wait_for(what, look):
        server.wait_for(what, lambda: look() or of_kind("ended"), every=0.3)
        assert look(), events[-5:]

    server = serve()
    effort = (*TINY[:2], "train.steps_per_epoch=150", "train.checkpoint_seconds=1")
    request = {"provider": "vast", "gpu": "rtx4090", "model": "mamba2", "epochs": EPOCHS}
    request |= {"overrides": [*effort, "plan.hours=0.01"], "request_id": "week-1"}
    request["approved_usd"] = call("Plan", **request).worst_case_usd
    job_id = call("Submit", **request).job_id
    threading.Thread(target=lambda: [*map(events.append, call.events(job_id))], daemon=True).start()

    wait_for("an epoch", lambda: of_kind("epoch") and user.has_checkpoint())
    user.cloud.leave_exited(*user.pods())
    server.process.kill()
    server.process.wait()
    server = serve()
    assert call("Submit", **request).job_id == job_id

    # A service manager also ends the job's own process, which the next server starts again.
    wait_for("a second machine", lambda: len(user.rentals()) == 2)
    server.process.send_signal(signal.SIGTERM)
    server.finish()
    server = serve()
    wait_for("the end", lambda: of_kind("ended"))
    download = b"".join(chunk.data for chunk in call("Download", job_id=job_id))
    server.process.send_signal(signal.SIGTERM)
    server.finish()

    (ended,), (result,), (launch,) = of_kind("ended"), of_kind("result"), user.launches()
    assert ended["exit_code"] == 0 and len(of_kind("started")) == 2
    assert [event["seq"] for event in events] == list(range(1, ended["seq"] + 1))
    assert [event["epoch"] for event in of_kind("epoch")] == list(range(1, EPOCHS + 1))
    assert any("mamba2 on" in event["text"] and "launch" in event for event in of_kind("log"))
    assert {"launch", "recovery", "closed"} <= {event["kind"] for event in of_kind("machine")}
    assert len(of_kind("cost")) > 2 and abs(ended["cost_usd"] - launch.cost_usd) < 1e-4
    assert result["record"]["trials"][0]["resumed_step"] > 0
    assert len(rentals := user.rentals()) == 2
    assert all(first.end <= second.start for first, second in pairwise(rentals))
    with tarfile.open(fileobj=io.BytesIO(download)) as file:
        file.extractall(user.folder / "bundle", filter="data")
    assert runner.load(user.folder / "bundle").run_id == result["run_id"]
    user.assert_all_is_settled()
