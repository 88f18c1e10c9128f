"""The service lets nobody in: its token, TLS, what a caller may choose, and its limits."""

import datetime
import ipaddress
import socket

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from runner.config import schema
from runner.console.output import Output
from runner.credentials import TOKEN
from runner.cron import ServeSpec
from runner.errors import InputError
from runner.serve.rpc import guard, job_queue, protocol
from runner.serve.rpc import service as methods
from runner.serve.rpc.access import client_token, server_token, token_file
from runner.serve.rpc.guard import Guard
from runner.serve.rpc.listener import MOST_REQUEST_BYTES, listening
from runner.workflow.choose import describing_keys
from runner.workflow.records import JobRecord
from tests.cloud.samples import give_key
from tests.drive import ROOT, spotswarm, wait_for
from tests.serve.calls import ONLY_THE_SERVICE, Caller, own_jobs, service
from tests.services.programs import free_port

pytestmark = pytest.mark.usefixtures("folder")


def composed(own, *words, multirun=False, **options):
    jobs, _ = Guard(own_jobs(*own, **options)).compose("run", words, multirun)
    return jobs[0]


def test_every_call_needs_the_token_even_on_loopback():
    with service() as call:
        for wrong in ("", call.token[:-1], call.token + "0"):
            stranger = Caller(call.address, wrong)
            codes = {stranger.refusal(method.name)[0] for method in protocol.SERVICE.methods}
            assert codes == {"UNAUTHENTICATED"}

        def health(**options):
            request = health_pb2.HealthCheckRequest(service="spotswarm.v1.Training")
            return health_pb2_grpc.HealthStub(call.channel).Check(request, **options)

        def reflect(**options):
            request = reflection_pb2.ServerReflectionRequest(
                file_containing_symbol="spotswarm.v1.Job"
            )
            stub = reflection_pb2_grpc.ServerReflectionStub(call.channel)
            return next(stub.ServerReflectionInfo(iter([request]), **options))

        for standard in (health, reflect):
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                standard()
        metadata = [("authorization", f"Bearer {call.token}")]
        assert health(metadata=metadata).status == health_pb2.HealthCheckResponse.SERVING
        assert reflect(metadata=metadata).file_descriptor_response.file_descriptor_proto
    assert not JobRecord.all()


def test_the_token_is_private_lasting_and_long(monkeypatch):
    token = server_token("127.0.0.1")
    assert len(token) == 64 and token_file().stat().st_mode & 0o777 == 0o600
    assert server_token("127.0.0.1") == client_token("localhost") == token
    with pytest.raises(InputError, match=f"Set {TOKEN}"):
        client_token("elsewhere.invalid")
    token_file().chmod(0o644)
    with pytest.raises(InputError, match="Other users could read"):
        server_token("127.0.0.1")
    for weak, host in (("short", "::1"), (" ", "::1"), ("a" * 31, "0.0.0.0"), ("two words", "::1")):
        monkeypatch.setenv(TOKEN, weak)
        with pytest.raises(InputError, match="openssl rand"):
            server_token(host)


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (["serve.grpc_host=0.0.0.0"], "needs both"),
        (["serve.grpc_host=::"], "needs both"),
        (["serve.tls_cert=a.pem"], "needs both"),
        (["serve.tls_cert=a.pem", "serve.tls_key=b.pem"], "cannot be used for TLS"),
    ],
)
def test_it_does_not_start_without_tls_that_works(overrides, cause):
    answer = spotswarm(*ONLY_THE_SERVICE, *overrides)
    assert answer.code == 2 and cause in answer.err


def test_with_tls_it_answers_only_by_tls(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    here = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    cert = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem, cert = (
        serialization.Encoding.PEM,
        cert.add_extension(here, False).sign(key, hashes.SHA256()),
    )
    (folder / "cert.pem").write_bytes(cert.public_bytes(pem))
    plain = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "key.pem").write_bytes(key.private_bytes(pem, *plain))
    with service("serve.tls_cert=cert.pem", "serve.tls_key=key.pem") as call:
        status = ("status", f"server={call.address}")
        assert "has no jobs" in spotswarm(*status, "serve.tls_cert=cert.pem").out
        answer = spotswarm(*status)
        assert answer.code == 1 and "serve.tls_cert" in answer.err


def test_a_second_server_never_shares_a_port_and_needs_none_by_default(monkeypatch, capsys):
    with service() as call:
        port = int(call.address.partition(":")[2])
        jobs = own_jobs(f"serve.grpc_port={port}")
        with pytest.raises(InputError, match=r"serve\.grpc_port=null"), listening(jobs, Output()):
            pass
        monkeypatch.setattr(ServeSpec, "grpc_port", port)
        with listening([type(jobs[0])(jobs[0].model, serve=jobs[0].serve)], Output()) as queue:
            assert queue is None and "takes no calls" in capsys.readouterr().err


def test_it_listens_on_its_own_address_alone():
    port = free_port()
    with listening(own_jobs(f"serve.grpc_port={port}"), Output()):
        socket.create_server(("127.0.0.2", port)).close()


FORBIDDEN = [
    "model.command=[true]",
    "model.setup=true",
    "model.packages=[left-pad]",
    "model.source=..",
    "model.build=[true]",
    "model.outputs=[x]",
    "dataset.path=bars.csv",
    "dataset.dir=elsewhere",
    "dataset.pool=[elsewhere]",
    "store=elsewhere",
    "image=mine",
    "plan.write=elsewhere",
    "provider.usd_per_hour=0",
    "provider.host=box.invalid",
    "search.address=box.invalid:1",
    "tracking.mlflow=elsewhere",
    "force=true",
    "task=clean",
    "--config-dir=mine",
    "hydra.searchpath=[mine]",
    "+model.params.new=1",
    "++store=elsewhere",
    "~budget=null",
    "budget={run_usd:99}",
    "model@dataset=toy",
    "model.params={log:mine}",
    "name='${oc.env:HOME}'",
    "seed=${oc.env:SEED}",
    r"model.params.pause=$\{oc.env:HOME\}",
    "budget.month_usd=21",
    "budget.run_usd=10.01",
    "budget.hours=25",
    "provider.max_usd_per_hour=null",
    "provider=vast",
    "provider.allowed=[runpod,vast]",
    # A setting that is text may be a path, or a part of a program's command line.
    "model.params.log=mine",
    "model.params.log=7",
    "model.params.pause=mine",
    "model.space.log={choices:[mine]}",
    "model.space.log={low:1,high:2}",
    "search.points=[{log:mine}]",
]


def test_a_caller_names_no_command_path_or_store_and_raises_no_cap():
    caps = ("budget.month_usd=20", "provider.max_usd_per_hour=1", "provider.allowed=[runpod]")
    with service(*caps) as call:
        codes = {word: call.refusal("Submit", word, model="toy")[0] for word in FORBIDDEN}
        assert codes == dict.fromkeys(FORBIDDEN, "PERMISSION_DENIED")
        for method in ("Plan", "Models", "Costs"):
            assert call.refusal(method, "store=elsewhere")[0] == "PERMISSION_DENIED"
        assert call.refusal("Submit", gpu="${oc.env:HOME}")[0] == "PERMISSION_DENIED"
        assert call.refusal("Submit", "budget.hours=1,99", multirun=True)[0] == "PERMISSION_DENIED"
        for name in ("../dataset/es", "/mine", "{command:[true]}"):
            code, text = call.refusal("Submit", model=name)
            assert code == "INVALID_ARGUMENT" and "There is no model=" in text
        assert call.refusal("Download", run_id="../..")[0] == "INVALID_ARGUMENT"
        assert call.refusal("Download", name="../..")[0] == "INVALID_ARGUMENT"
        assert call.refusal("Watch", job_id="../..")[0] == "NOT_FOUND"
    assert not JobRecord.all()


def test_each_allowed_key_exists():
    groups = {"model", "dataset", "gpu", "provider", "search", "experiment"}
    assert guard.KEYS - groups <= schema.types().keys()


def test_a_program_gets_numbers_and_the_texts_that_its_yaml_offers(folder):
    (folder / "mine/model").mkdir(parents=True)
    text = (ROOT / "tests/program/model/moody.yaml").read_text()
    limits = "limits: {mood: {choices: [calm, slow]}}\n"
    (folder / "mine/model/moody.yaml").write_text(text + limits)
    words = ("model=moody", "model.params.x=0.1", "model.params.mood=slow")
    job = composed((), *words, config_dir="mine")
    assert job.model.params == {"x": 0.1, "mood": "slow", "note": "plain"}
    with pytest.raises(protocol.Refused, match="moody's note"):
        composed((), *words, "model.params.note='--out mine'", config_dir="mine")


def test_a_job_has_the_lowest_of_the_caps_and_the_servers_store(folder):
    (folder / "mine/experiment").mkdir(parents=True)
    (folder / "mine/experiment/own.yaml").write_text(
        "budget: {run_usd: 2, hours: 99}\nstore: other"
    )
    own = ("budget.month_usd=80", "provider.allowed=[vast,aws]", "store=a,b")
    job = composed(own, "experiment=own", multirun=True, config_dir="mine")
    assert (job.budget.month_usd, job.budget.run_usd, job.budget.hours) == (80, 2, 24)
    assert job.store == str(folder / "a,b") and job.provider.allowed == ("vast", "aws")
    job = composed(own, "budget.run_usd=1", "provider.allowed=[]")
    assert job.budget.run_usd == 1 and job.provider.allowed == ("vast", "aws")


def test_a_job_gets_the_servers_bars_but_not_what_its_schedule_does():
    own = ("dataset=es", "dataset.path=es.csv", "dataset.dir=all", "dataset.timezone=UTC+2")
    own += ("model=tft", "gpu=cheapest", "promote=true", "provider.tier=secure")
    job, other = composed(own), composed(own, "dataset=nq")
    assert job.dataset == composed(own, "dataset=/ES").dataset == own_jobs(*own)[0].dataset
    assert (job.model.name, job.gpu.name, job.promote) == ("mamba2", "local", False)
    assert (other.dataset.path, other.dataset.dir, other.dataset.timezone) == (None, "all", None)
    assert other.provider.tier == "secure"
    weekly = ("experiment=weekly", "dataset.dir=all", "dataset.features=[a,b c]")
    assert composed(weekly, "dataset=zn").dataset.features == ("a", "b c")
    assert composed(weekly).dataset.name == "sample"


def test_the_servers_pool_goes_with_its_bars_and_hides_no_model():
    own = ("dataset=es", "dataset.path=es.csv", "dataset.pool=[nq.csv,old bars/*.csv]")
    dataset = composed(own, "dataset.feature_set=basic").dataset
    assert (dataset.pool, dataset.feature_set) == (("nq.csv", "old bars/*.csv"), "basic")
    assert composed(own, "dataset=nq").dataset.pool == ()
    (listing,), _ = Guard(own_jobs(*own)).compose("models", [], False)
    assert describing_keys(listing) == []


def test_a_rental_needs_an_approval(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    give_key(folder)
    rent = {"provider": "runpod", "gpu": "rtx4090"}
    with service() as call:
        code, text = call.refusal("Submit", **rent)
        assert code == "FAILED_PRECONDITION" and "approved_usd" in text and "$10.00" in text
        assert call.refusal("Submit", **rent, approved_usd=float("nan"))[0] == "INVALID_ARGUMENT"
        assert not JobRecord.all()
    with service("approve=true") as call:
        assert JobRecord.find(call("Submit", **rent).job_id).jobs[0].approve
        bound = JobRecord.find(call("Submit", **rent, approved_usd=2).job_id)
        assert not bound.jobs[0].approve and bound.approved_usd == 2


def test_what_is_beyond_a_limit_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(job_queue, "MOST_UNFINISHED", 2)
    monkeypatch.setattr(methods, "MOST_STREAMS", 1)
    monkeypatch.setattr(methods, "MOST_CHILDREN", 0)
    with service() as call:
        assert call.refusal("Submit", "x" * MOST_REQUEST_BYTES)[0] == "RESOURCE_EXHAUSTED"
        assert "64 overrides" in call.refusal("Submit", *["seed=1"] * 65)[1]
        assert "1,000 characters" in call.refusal("Submit", "name=" + "x" * 1000)[1]
        assert "64 jobs" in call.refusal("Submit", "seed=range(0,65)", multirun=True)[1]
        assert "3 deep" in call.refusal("Submit", "search.points=[[[[1]]]]")[1]
        assert call.refusal("Plan")[0] == "RESOURCE_EXHAUSTED"

        first, second = call("Submit", request_id="a"), call("Submit")
        code, text = call.refusal("Submit")
        assert code == "RESOURCE_EXHAUSTED" and "queue is full" in text
        assert call("Submit", request_id="a") == first

        watchers = [call("Watch", job_id=second.job_id) for _ in range(2)]
        assert wait_for(lambda: [w.code().name for w in watchers if w.done()]) == [code]
        call("Cancel", job_id=second.job_id)
        assert call("Submit").state == "queued"
