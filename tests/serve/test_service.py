"""The service and its terminal client at work."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from runner.console import background
from runner.console.output import Output
from runner.console.recording import appending
from runner.credentials import KEYS, TOKEN
from runner.errors import DamagedError
from runner.ledger.ledger import Ledger
from runner.serve.rpc import archive, job_queue
from runner.serve.rpc.service import Training
from runner.serve.server import _has_a_job
from runner.store.bundle import write_bundle
from runner.store.files import Store
from runner.workflow.records import JobRecord
from tests.cloud.samples import a_launch, give_key
from tests.drive import ONCE, ROOT, SPOTSWARM, TOY, flip_a_bit, spotswarm, wait_for
from tests.program.projects import program
from tests.serve.calls import ONLY_THE_SERVICE, Caller, service
from tests.services.programs import free_port

pytestmark = pytest.mark.usefixtures("folder")
RUN = "r0123456789a"


def test_the_compiled_file_is_that_of_the_proto(folder):
    source = ROOT / "runner/serve/rpc"
    protoc = (sys.executable, "-m", "grpc_tools.protoc", f"-I{source}", "--descriptor_set_out=new")
    subprocess.run([*protoc, "training.proto"], check=True)
    assert (folder / "new").read_bytes() == (source / "training.binpb").read_bytes()


def test_a_request_id_makes_one_job_across_a_race_and_a_restart():
    request = {"model": "toy", "asset": "es", "epochs": 7, "keep_alive": True, "request_id": "a"}
    with service() as call, ThreadPoolExecutor() as threads:
        (job_id,) = set(threads.map(lambda _: call("Submit", **request).job_id, range(4)))
    with service() as call:
        assert call("Submit", **request).job_id == job_id
        assert call("Submit", **request | {"request_id": "b", "attach": True}).job_id == job_id
        assert call.refusal("Submit", **request | {"epochs": 8})[0] == "ALREADY_EXISTS"
        assert [(job.job_id, job.state) for job in call("List").jobs] == [(job_id, "queued")]
        assert call("Cancel", job_id=job_id).state == "cancelled"
    with service("store=another") as call:
        assert not call("List").jobs and call.refusal("Cancel", job_id=job_id)[0] == "NOT_FOUND"
    (job,) = JobRecord.find(job_id).jobs
    assert (job.subject, job.train.epochs, job.keep_alive) == ("toy on es", 7, True)
    submit, cancel = spotswarm("task=audit", f"run={job_id}", "output=json").records
    assert "from ipv4:127.0.0.1" in submit["text"] and "train.epochs=7" in submit["text"]
    assert cancel["text"].startswith(f"Cancel {job_id}") and len(Ledger().trail()) == 2


def test_a_mistake_has_its_code_and_our_message():
    with service() as call:
        assert call.refusal("Submit", model="mamba")[1].startswith("There is no model=mamba. Did")
        assert "must be 1 or more" in call.refusal("Submit", epochs=0)[1]
        assert "Leave one out" in call.refusal("Submit", "model=tft", model="toy")[1]
        assert call.refusal("Download")[0] == "INVALID_ARGUMENT"
        for missing in ({"run_id": RUN}, {"name": "live"}, {"run_id": RUN, "refit": True}):
            assert call.refusal("Download", **missing)[0] == "NOT_FOUND"
        assert call.refusal("Download", job_id=call("Submit").job_id)[0] == "FAILED_PRECONDITION"
        server = f"server={call.address}"
        for words, cause in (
            (["store=mine"], "A caller cannot set store"),
            (["task=clean"], "it must be one of run, plan"),
            (["task=cancel", "model=tft"], "takes only run"),
            (["task=logs", "run=job-00000000"], "has no job"),
            ([*TOY], "--config-dir"),
            (["server=nowhere"], "host:port"),
        ):
            answer = spotswarm(server, *words)
            assert answer.code == 2 and cause in answer.err, answer.err
    answer = spotswarm(server)
    assert answer.code == 1 and "Check that task=serve runs there" in answer.err


def test_a_server_that_is_not_on_the_command_line_is_not_ignored(folder):
    (folder / "mine/experiment").mkdir(parents=True)
    (folder / "mine/experiment/far.yaml").write_text("server: 127.0.0.1:9")
    answer = spotswarm("--config-dir", "mine", "experiment=far")
    assert answer.code == 2 and "server=" in answer.err


def test_one_job_trains_and_one_is_rented_at_a_time_and_a_dying_one_is_given_up(
    folder, monkeypatch
):
    monkeypatch.setenv("HOME", str(folder))
    give_key(folder)
    started, rent = [], {"provider": "runpod", "gpu": "rtx4090", "approved_usd": 1}
    monkeypatch.setattr(background, "start", lambda record: started.append(record.id))
    with service() as call:
        here, later, rented, _ = (call("Submit", **each).job_id for each in ({}, {}, rent, rent))
        with JobRecord.find(rented).hold():
            for _ in range(6):
                call.queue.tick()
        assert started == [here] * 4 + [later]
        *_, ended = call.events(here)
        assert ended["state"] == "failed" and "4 times" in ended["error"]


def test_the_same_keys_in_another_order_attach():
    with service() as call:
        first = call("Submit", "seed=1", "search=none").job_id
        assert call("Submit", "search=none", "approve=true", "seed=1", attach=True).job_id == first


def test_a_cancel_is_tried_again_after_a_pause_and_never_given_up(monkeypatch):
    started = []
    monkeypatch.setattr(background, "start", started.append)  # as if the ledger were away
    with service() as call:
        record = JobRecord.find(call("Submit").job_id)
        with appending(record) as stream:
            stream.emit("cost", usd=1.0, launch="swarm-0000000a", reserved_usd=2.0)
        record.mark("cancel")
        monkeypatch.setattr(job_queue, "_CANCEL_PAUSE_SECONDS", 0)
        for _ in range(6):
            call.queue.tick()
        monkeypatch.setattr(job_queue, "_CANCEL_PAUSE_SECONDS", 600)
        for _ in range(6):
            call.queue.tick()
    assert len(started) == 7 and record.state() == "interrupted" and _has_a_job("swarm-0000000a")


def test_a_cancel_tells_of_a_disk_that_still_costs_rent(monkeypatch):
    Ledger().reserve(launch := a_launch(), 100, 0)
    monkeypatch.setattr(type(launch), "kept_on", "a disk")
    monkeypatch.setattr(Training, "_printed", lambda *_: None)  # a task=cancel that leaves it open
    with service() as call:
        with appending(record := JobRecord.find(call("Submit").job_id)) as stream:
            stream.emit("cost", usd=1.0, launch=launch.name, reserved_usd=2.0)
            stream.end(1, "failed", "It could not be read.")
        answer = spotswarm("cancel", f"server={call.address}", f"run={record.id}")
    assert "a disk holds results and costs rent" in answer.err


@pytest.mark.parametrize("in_a_bucket", [False, True])
def test_a_programs_bundle_arrives_with_its_files(in_a_bucket, bars, request, monkeypatch):
    monkeypatch.setenv(KEYS, "ab" * 32)
    store = f"store={request.getfixturevalue('bucket') if in_a_bucket else 'far'}"
    script = 'cd "$1"; echo w > w.bin; ln -s w.bin last; echo h > .hidden; chmod +x w.bin'
    run_id = spotswarm(*program(script, "{dir}", "{bars_csv}"), bars, store).record["run_id"]
    shutil.rmtree("runs", ignore_errors=True)
    with service(store) as call:
        got = spotswarm("fetch", f"server={call.address}", f"run={run_id}", "output=json").record
    (last,) = Path(got["bundle"]).rglob("last")
    assert last.is_symlink() and last.read_text() == "w\n" and os.access(last, os.X_OK)
    assert last.with_name(".hidden").read_text() == "h\n"


def test_logs_after_the_last_event_still_say_how_the_job_ended():
    with service() as call:
        with appending(record := JobRecord.find(call("Submit").job_id)) as stream:
            stream.end(1, "failed", "a bug")
        late = spotswarm("logs", f"server={call.address}", "output=events", "after=9")
    assert (late.code, late.records) == (1, record.events()[-1:])


@pytest.mark.parametrize("through_the_server", [False, True])
def test_ctrl_c_in_a_watcher_says_that_the_job_goes_on(through_the_server, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("runner.console.view.View.show", interrupted)
    with service() as call:
        record = JobRecord.find(call("Submit").job_id)
        with record.hold(), appending(record) as stream:
            stream.emit("started")
            words = [f"server={call.address}"] * through_the_server
            (ended,) = spotswarm("task=logs", f"run={record.id}", "output=events", *words).records
    assert (ended["job"], ended["state"], ended["exit_code"]) == (record.id, "detached", 130)


def test_a_watcher_carries_on_from_any_seq():
    with service() as call:
        job_id = call("Submit").job_id
        with appending(JobRecord.find(job_id)) as stream:
            stream.emit("log", text="ünï", source="spotswarm")
            live = call("Watch", job_id=job_id)
            assert next(live).text == "ünï"
            stream.emit("cost", usd=0.25, launch="swarm-0000000a", reserved_usd=1.0)
            assert next(live).usd == 0.25
            stream.emit("log", text="no UTF-8: \udcff", source="machine")
            assert json.loads(next(live).json)["text"].endswith("\udcff")
            so_far = spotswarm("logs", f"server={call.address}", "output=json").record
            assert so_far["log"].startswith("ünï\n")
            stream.end(0, "done", None)
        (ended,) = live
        assert (ended.seq, ended.cost_usd) == (4, 0.25) and ended.HasField("exit_code")
        for after, expected in ((0, [1, 2, 3, 4]), (2, [3, 4]), (4, []), (9, [])):
            assert [each.seq for each in call("Watch", job_id=job_id, after=after)] == expected


def test_the_client_shows_the_plan_and_submits_the_approved_sum(folder, account, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    give_key(folder)
    questions, answers = [], [True, False]
    monkeypatch.setattr(Output, "confirm", lambda _, text: questions.append(text) or answers.pop())
    words = ("provider=runpod", "gpu=rtx4090", "plan.hours=1", "budget.run_usd=3", "detach=true")
    with service("approve=true") as call:
        refused = spotswarm(f"server={call.address}", *words)
        assert refused.code == 2 and "Worst case" in refused.err and not JobRecord.all()
        accepted = spotswarm(f"server={call.address}", *words, "output=json").record
    assert questions == ["Rent, for at most $3.00?"] * 2
    assert JobRecord.find(accepted["job"]).approved_usd == 3


def test_a_tree_arrives_with_its_links_and_modes_in_small_chunks(folder):
    (folder / "a/.hidden/empty").mkdir(parents=True)
    (folder / "a/.hidden" / ("long" * 40)).write_bytes(data := os.urandom(3 * 2**20 + 1))
    (folder / "a/run").touch(0o755)
    (folder / "a/link").symlink_to(folder)
    (folder / "b").mkdir()
    chunks = list(archive.pack(folder / "a"))
    archive.unpack(chunks, folder / "b")
    assert len(chunks) == 4 and (folder / "b/.hidden" / ("long" * 40)).read_bytes() == data
    assert (folder / "b/link").readlink() == folder and (folder / "b/.hidden/empty").is_dir()
    assert os.access(folder / "b/run", os.X_OK)


@pytest.mark.parametrize(
    "members",
    [
        [("../out", tarfile.REGTYPE)],
        [("{folder}/out", tarfile.REGTYPE)],
        [("..", tarfile.DIRTYPE)],
        [("link", tarfile.SYMTYPE), ("link/out", tarfile.REGTYPE)],
        [("link", tarfile.SYMTYPE), ("link", tarfile.REGTYPE)],
        [("hard", tarfile.LNKTYPE)],
        [("pipe", tarfile.FIFOTYPE)],
    ],
)
def test_a_download_writes_nothing_outside_its_folder(folder, members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as file:
        for name, kind in members:
            member = tarfile.TarInfo(name.format(folder=folder))
            member.type, member.linkname = kind, str(folder)
            file.addfile(member)
    (folder / "in").mkdir()
    with pytest.raises(DamagedError):
        archive.unpack([stream.getvalue()], folder / "in")
    assert [path.name for path in folder.iterdir()] == ["in"]


def test_a_download_is_verified_at_both_ends_and_overwrites_nothing(folder, monkeypatch):
    files = {"provenance.json": json.dumps({"run_id": RUN}).encode(), "weights": b"w" * 99}
    write_bundle(Store.at(f"far/{RUN}/bundle"), files)
    (mine := folder / f"runs/{RUN}/bundle/mine").parent.mkdir(parents=True)
    mine.write_text("mine")
    (folder / f"far/{RUN}/bundle/extra").touch()
    (folder / f"far/{RUN}/bundle/link").symlink_to(folder)
    with service("store=far") as call:
        fetch = ("fetch", f"server={call.address}", f"run={RUN}", "output=json")
        first, again = (Path(spotswarm(*fetch).record["bundle"]) for _ in range(2))
        assert first == again == mine.parent.with_name("bundle-2") and mine.read_text() == "mine"
        assert {path.name for path in first.iterdir()} == {*files, "manifest.json"}
        assert (first / "weights").read_bytes() == files["weights"]
        assert "exists already" in spotswarm("export", *fetch[1:], "export=runs").err

        with monkeypatch.context() as patch:
            pack = archive.pack
            patch.setattr(archive, "pack", lambda at: (c.replace(b"www", b"xxx") for c in pack(at)))
            assert "weights fails its checksum" in spotswarm(*fetch).err
        flip_a_bit(f"far/{RUN}/bundle/weights")
        assert call.refusal("Download", run_id=RUN)[0] == "DATA_LOSS"
    assert sorted(path.name for path in first.parent.iterdir()) == ["bundle", "bundle-2"]
    listed = spotswarm("task=models", "output=json").record
    assert (listed["downloaded"], listed["unfinished"]) == ([RUN], [])


def test_the_client_gets_its_model_across_a_kill_and_a_stop_of_the_server(
    folder, bars, monkeypatch
):
    monkeypatch.setenv(TOKEN, "a-token-for-this-test")
    port, answers = free_port(), []
    call = Caller(f"127.0.0.1:{port}", os.environ[TOKEN])
    (folder / "server").mkdir()

    @contextmanager
    def server(ending):
        own = (*TOY[:2], *ONLY_THE_SERVICE, bars, f"serve.grpc_port={port}")
        with subprocess.Popen([*SPOTSWARM, *own], cwd="server") as process:
            try:
                call.wait_until_up()
                yield
            finally:
                process.send_signal(ending)

    def wait_for_an_epoch():
        seen = len(record.events())
        next(event for event in call.events(record.id, seen) if event["event"] == "epoch")

    job = (TOY[2], *ONCE, "train.epochs=12", "train.patience=12", "model.params.pause=0.15")
    words = (f"server={call.address}", *job, "output=events")
    client = threading.Thread(target=lambda: answers.append(spotswarm(*words)), daemon=True)
    with server(signal.SIGKILL):
        client.start()
        (record,) = wait_for(JobRecord.all)
        wait_for_an_epoch()
    assert record.state() == "running"
    with server(signal.SIGTERM):
        pass
    assert record.state() == "interrupted"
    with server(signal.SIGTERM):
        client.join(600)
        text = spotswarm("fetch", f"server={call.address}")
        models = json.loads(call("Models").printed.stdout)

    events = answers[0].records
    assert answers[0].code == 0, answers[0].err
    assert [event["seq"] for event in events] == list(range(1, len(record.events()) + 1))
    assert [event["epoch"] for event in events if event["event"] == "epoch"] == list(range(1, 13))
    (result,) = (event["record"] for event in events if event["event"] == "result")
    assert result["bundle"] == str(folder / "runs" / result["run_id"] / "bundle")
    assert result["trials"][0]["resumed_step"] > 0
    assert f"Bundle   runs/{result['run_id']}/bundle" in text.out and "is done, after" in text.err
    assert [run["run_id"] for run in models["runs"]] == [result["run_id"]]
