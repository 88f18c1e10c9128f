"""The keys that a rented machine gets to the store, tried against real S3 servers."""

import base64
import hashlib
import json
import os
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

import jwt
import pytest
import yaml
from botocore.exceptions import ClientError
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from runner.cloud import keys
from runner.cloud.agent.guard import NodeState
from runner.cloud.agent.install import ALLOW_CPU
from runner.cloud.backends import sagemaker
from runner.cloud.backends.skypilot.environment import bypassing_proxy, server_environment
from runner.cloud.keys import bucket_secrets, cluster_token, require_key_set_aside
from runner.cloud.machine import guard_environment, job_environment
from runner.cloud.spec import ProviderSpec
from runner.cloud.workdir import submission_environment, submission_secrets, workspace_of
from runner.config.composer import Composer
from runner.credentials import BUCKET_KEY, KEYS, MACHINE_KEY, MACHINE_ROLE, TOKEN, redact
from runner.errors import InputError, OutageError, StoreError
from runner.ingest.load import load_bars
from runner.ledger.records import Submission
from runner.renting.staging import stage
from runner.runs import Run
from runner.store import minting
from runner.store.files import Store
from runner.store.refits import refits_of
from tests.cloud.samples import a_launch
from tests.drive import ROOT, need, spawned, spotswarm
from tests.rehearsal.sagemaker_api import SageMaker

TEN_HOURS = ("gpu=rtx4090", "provider=runpod", "plan.hours=10")
RUNS = [f"r{number:011x}" for number in range(100)]


@pytest.fixture
def store(minio, monkeypatch):
    """An empty store, for which the environment has the user's own key."""
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    return Store.at(f"{minio.uri}/{uuid.uuid4().hex}")


@pytest.fixture(scope="module")
def set_aside(minio):
    return minio.set_aside()


@pytest.fixture
def no_sts(monkeypatch):
    with answering(lambda *_: sts_error("AccessDenied", "not authorized")) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", address)
        yield


@contextmanager
def on_a_machine(secrets, folder):
    """This process has the job's environment, and none of the user's keys."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", MACHINE_KEY))]:
            patch.delenv(name)
        for name, value in secrets.items():
            patch.setenv(name, value)
        for name, value in job_environment(NodeState(folder)).items():
            patch.setenv(name, value)
        yield


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


def answering(answer):
    """A server on loopback, from a function of a request and its body to a status and a text."""

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            status, text = answer(self, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST = do_DELETE = respond

    return serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler))


def sts_error(code, message):
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return 400, f"<ErrorResponse>{error}</ErrorResponse>"


def assert_denied(*actions):
    for action in actions:
        with pytest.raises(StoreError, match="AccessDenied"):
            action()


def said(answer):
    return " ".join(answer.err.split())


def test_a_minted_key_opens_its_launchs_files_and_no_others(
    store, minio, set_aside, monkeypatch, tmp_path
):
    monkeypatch.setenv(MACHINE_KEY, set_aside.machine_key)  # a minted key is narrower, so it wins
    others = ("r2/a", "r10/a", "bars/other", "promoted/live/a", "launches/swarm-2/a", "judged/a")
    for name in ("bars/own", *others):
        store.write(name, b"home")
    secrets = bucket_secrets(store.root, 1, "swarm-1", ["r1"], ["own"])
    assert not any(key.secret_key in str(secrets) for key in (minio, set_aside))

    with on_a_machine(secrets, tmp_path):
        for folder in (store / "r1", store / "launches/swarm-1"):
            assert folder.read("a/b") is None and folder.create_record("a/b", 1, "mine")
            assert folder.list() == ["a"]
            folder.delete("a")
        assert store.read("bars/own") == b"home"
        assert_denied(store.list, (store / "r2").list, lambda: store.write("bars/own", b""))
        for name in others:
            assert_denied(
                lambda name=name: store.read(name),
                lambda name=name: store.write(name, b""),
                lambda name=name: store.delete(name),
            )
    assert store.sizes() == dict.fromkeys(("bars/own", *others), 4)  # no probe is left either


def test_a_stores_name_is_never_taken_for_a_pattern(store, tmp_path):
    with pytest.raises(InputError, match="for a pattern"):
        bucket_secrets((store / "a*").root)
    own = store / "with space/é"
    with on_a_machine(bucket_secrets(own.root, 1, "swarm-1", ["r1"]), tmp_path):
        own.write("r1/a", b"")
        assert (own / "r1").list() == ["a"]


def test_a_sweep_too_large_for_one_policy_gets_several_keys(store, tmp_path):
    secrets = bucket_secrets(store.root, 1, "swarm-1", RUNS[1:])
    assert sum(name.startswith(BUCKET_KEY) for name in secrets) > 1
    with on_a_machine(secrets, tmp_path):
        for run in RUNS[1:]:
            (store / run).write("a", b"")
            assert (store / run).list() == ["a"]
        assert_denied(lambda: (store / RUNS[0]).write("a", b""))


def test_a_key_expires_soon_after_its_deadline(store):
    token = bucket_secrets(store.root, 5)["AWS_SESSION_TOKEN"]  # MinIO's is a JSON Web Token
    expiry = jwt.decode(token, options={"verify_signature": False})["exp"]
    assert expiry - time.time() == pytest.approx(5.25 * 3600, abs=60)


def test_a_machine_searches_and_refits_with_its_key_and_home_promotes(store, minio, bars):
    job = ("model=tft", bars, "search.trials=2", "train.epochs=1", "train.steps_per_epoch=2")
    job += ("search.threads=1", "refit=true", f"store={store.root}")
    (config,) = Composer().jobs(job)
    run, launch = Run.of(config, load_bars(config.dataset)), a_launch(store=store.root)
    submission, workdir = (
        Submission(1, 0, 0, time.time() + 600),
        workspace_of(launch.name) / "workdir",
    )
    stage(workdir, [run])
    given = submission_environment(launch, submission, store.root)
    given |= submission_secrets(launch, submission) | {ALLOW_CPU: "1"}
    with on_a_machine(given, workdir):
        env = os.environ | {"PYTHONPATH": str(workdir)}
    assert minio.secret_key not in str(env)
    done = spawned("-m", "runner.node", command=[sys.executable], cwd=workdir, env=env)

    assert done.code == 0 and run.is_finished() and len(refits_of(run.folder)) == 1, done.err
    record = spotswarm(*job, "promote=true", "force=true", "output=json").record
    assert record["resumed"] and record["promoted"] and (store / "judged").list()


def test_without_a_key_for_machines_nothing_is_rented(store, keyed, no_sts):
    need("rsync")
    answer = spotswarm(*TEN_HOURS, f"store={store.root}", "approve=true")
    assert answer.code == 2 and MACHINE_KEY in said(answer) and "not authorized" in said(answer)
    assert not keyed.rentals() and not store.list()
    checks = spotswarm("task=doctor", "provider=lambda", f"store={store.root}", "output=json")
    broken = [each["text"] for each in checks.records[0]["checks"] if each["state"] == "broken"]
    assert any(MACHINE_KEY in text for text in broken)


def test_a_key_that_fails_later_is_an_outage_for_the_supervisor(store, no_sts):
    launch = a_launch(store=store.root)
    Store.at(workspace_of(launch.name)).write("workdir/order.json", b'{"runs": []}')
    with pytest.raises(OutageError, match=MACHINE_KEY):
        submission_secrets(launch, Submission(1, 0, 0, time.time() + 600))


def test_the_key_set_aside_serves_where_none_is_minted(
    store, minio, set_aside, no_sts, monkeypatch, tmp_path
):
    monkeypatch.setenv(MACHINE_KEY, set_aside.machine_key)
    secrets = bucket_secrets(store.root, 1, "swarm-1", ["r1"])
    assert minio.secret_key not in str(secrets) and redact(set_aside.secret_key) == "***"
    with on_a_machine(secrets, tmp_path):
        store.write("r1/a", b"")
        assert_denied(lambda: store.write("promoted/live/history/000001.json", b""))


@pytest.mark.parametrize(
    ("allowed", "denied", "fault"),
    [
        ("s3:*", "s3:PutBucketPolicy", "change promoted/"),
        ("s3:*", "s3:PutObject", "change promoted/"),  # it could still delete the latest promotion
        ("s3:*", "s3:DeleteObject", "change promoted/"),
        ("s3:GetObject", "s3:PutObject", "cannot write"),
    ],
)
def test_a_key_set_aside_with_the_wrong_rights_is_refused(
    store, minio, monkeypatch, allowed, denied, fault
):
    arn = f"arn:aws:s3:::{minio.name}"
    statements = [
        {"Effect": "Allow", "Action": allowed, "Resource": [arn, f"{arn}/*"]},
        {"Effect": "Deny", "Action": denied, "Resource": [arn, f"{arn}/*/promoted/*"]},
    ]
    user = minio.with_user({"Version": "2012-10-17", "Statement": statements})
    monkeypatch.setenv(MACHINE_KEY, user.machine_key)
    with pytest.raises(InputError, match=fault):
        require_key_set_aside(store.root)
    assert not store.sizes()


def test_the_users_own_key_cannot_be_set_aside(store, minio, monkeypatch):
    for text, fault in (
        (minio.machine_key, "your own"),
        (minio.secret_key, "ACCESS_KEY_ID:SECRET"),
    ):
        monkeypatch.setenv(MACHINE_KEY, text)
        with pytest.raises(InputError, match=fault):
            require_key_set_aside(store.root)


def test_a_server_that_ignores_the_policy_is_found_out(store, set_aside, monkeypatch):
    too_wide = minting.S3Key(set_aside.access_key, set_aside.secret_key)
    monkeypatch.setattr(keys, "mint", lambda *_: [too_wide])
    with pytest.raises(InputError, match="read other runs"):
        bucket_secrets(store.root)


def test_a_server_that_resolves_dots_after_its_check_is_found_out(bucket, s3_server, monkeypatch):
    """SeaweedFS is one. The key is confined to the launches' folder, by its own kind of rule."""
    monkeypatch.setenv(MACHINE_KEY, f"confined:{s3_server.secret_key}")
    store, direct = Store.at(f"{s3_server.uri}/confined"), replace(s3_server, access_key="confined")
    with pytest.raises(ClientError, match="AccessDenied"):
        direct.client().put_object(Bucket=s3_server.name, Key="confined/promoted/a")
    with pytest.raises(InputError, match="change promoted/"):
        require_key_set_aside(store.root)
    assert not store.sizes()


def test_a_written_task_asks_for_the_key_set_aside(store, set_aside, keyed, folder, monkeypatch):
    plan = ("task=plan", *TEN_HOURS, f"store={store.root}", "plan.write=out")
    refused = spotswarm(*plan)
    assert refused.code == 2 and MACHINE_KEY in refused.err and not (folder / "out").exists()

    monkeypatch.setenv(MACHINE_KEY, set_aside.machine_key)
    assert f"--secret {MACHINE_KEY}" in said(spotswarm(*plan))
    for file in (folder / "out/task.yaml", ROOT / "sky/bucket.yaml"):
        assert yaml.safe_load(file.read_text())["secrets"] == {MACHINE_KEY: None}
        assert "AWS_SECRET" not in file.read_text()


def test_a_role_at_sagemaker_must_not_be_able_to_promote(store, minio, set_aside, monkeypatch):
    def check(role):
        with serving(SageMaker(None, None, role, None).server("127.0.0.1", 0)) as address:
            for service in ("IAM", "SAGEMAKER"):
                monkeypatch.setenv(f"AWS_ENDPOINT_URL_{service}", address)
            spec = ProviderSpec("sagemaker", role="arn:aws:iam::123456789012:role/training")
            return sagemaker.check_account(replace(spec, region="us-east-1"), store.root, None)

    assert "It answers" in check(set_aside)
    with pytest.raises(InputError, match="replace a promoted model"):
        check(minio)


@pytest.fixture
def aws(monkeypatch):
    """A stand-in for AWS's STS with its documented limits. Gives its settings and its log."""
    sts = {"role_seconds": 3600, "root": False, "packed": 2048, "granted": []}

    def answer(_, body):
        form = dict(parse_qsl(body.decode()))
        action, seconds = form["Action"], int(form["DurationSeconds"])
        is_role = action == "AssumeRole"
        if len(form["Policy"]) > 2048 or not 900 <= seconds <= (43200 if is_role else 129600):
            return sts_error("ValidationError", "1 validation error detected")
        if is_role and seconds > sts["role_seconds"]:
            exceeds = (
                "The requested DurationSeconds exceeds the MaxSessionDuration set for this role."
            )
            return sts_error("ValidationError", exceeds)
        if len(form["Policy"]) > sts["packed"]:
            return sts_error(
                "PackedPolicyTooLarge", "Packed policy consumes 120% of allotted space"
            )
        sts["granted"].append(form)
        end = datetime.fromtimestamp(time.time() + (3600 if sts["root"] else seconds), UTC)
        fields = {"AccessKeyId": "ASIA", "SecretAccessKey": "s", "SessionToken": "t"}
        key = "".join(
            f"<{k}>{v}</{k}>" for k, v in (fields | {"Expiration": end.isoformat()}).items()
        )
        result = f"<{action}Result><Credentials>{key}</Credentials></{action}Result>"
        return 200, f"<{action}Response>{result}</{action}Response>"

    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "own-id")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "own-secret" * 4)
    with answering(answer) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", address)
        yield sts


@pytest.mark.parametrize("packed", [2048, 900])
def test_at_aws_each_run_is_in_one_policy_that_fits(aws, packed):
    aws["packed"] = packed
    minting.mint("swarm-1", [f"s3://b/{run}" for run in RUNS], [], 24 * 3600)
    statements = [json.loads(form["Policy"])["Statement"][0] for form in aws["granted"]]
    named = [resource for each in statements for resource in each["Resource"]]
    assert named == [f"arn:aws:s3:::b/{run}/*" for run in RUNS]
    asked = {(form["Action"], form["DurationSeconds"]) for form in aws["granted"]}
    assert asked == {("GetFederationToken", "86400")}


@pytest.mark.parametrize(
    ("settings", "hours", "fits"),
    [
        ({}, 48, 35.75),
        ({"root": True}, 24, 0.75),
        ({"role_seconds": 3600}, 24, 0.75),
        ({"role_seconds": 4 * 3600}, 5, 3.75),
        ({"role_seconds": 12 * 3600}, 24, 11.75),
    ],
)
def test_a_launch_that_would_outlive_its_key_is_told_what_fits(
    aws, monkeypatch, settings, hours, fits
):
    aws.update(settings)
    monkeypatch.setattr(keys, "_require_confined", lambda *_, minted: None)  # there is no bucket
    if "role_seconds" in settings:
        monkeypatch.setenv(MACHINE_ROLE, "arn:aws:iam::123456789012:role/machines")
    with pytest.raises(InputError, match=rf"budget\.hours={fits}\. "):
        bucket_secrets("s3://b", hours)
    assert bucket_secrets("s3://b", fits)["AWS_ACCESS_KEY_ID"] == "ASIA"


def test_a_key_to_r2_is_a_token_as_cloudflare_describes_it(aws, monkeypatch):
    host = "account.r2.cloudflarestorage.com"
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://{host}")
    found = []
    for key in minting.mint("swarm-1", ["s3://b/p/r1"], ["s3://b/p/bars/x"], 7200):
        kind, _, token = base64.b64decode(key.token).partition(b"/")
        assert (kind, key.id, key.secret) == (b"jwt", "own-id", hashlib.sha256(token).hexdigest())
        claims = jwt.decode(token, "own-secret" * 4, ["HS256"], audience=host, issuer="own-id")
        assert (claims["sub"], claims["bucket"], claims["exp"] - claims["iat"]) == (
            "account",
            "b",
            7200,
        )
        found.append((claims["scope"], claims["paths"]))
    assert found == [
        ("object-read-write", {"prefixPaths": ["p/r1/"], "objectPaths": []}),
        ("object-read-only", {"prefixPaths": [], "objectPaths": ["p/bars/x"]}),
    ]


def test_at_google_only_a_second_account_that_cannot_promote_is_sent(monkeypatch, tmp_path):
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )

    def answer(request, body):
        if request.path == "/token":  # an account's token is its name
            assertion = dict(parse_qsl(body.decode()))["assertion"]
            name = jwt.decode(assertion, options={"verify_signature": False})["iss"]
            return 200, json.dumps({"access_token": name, "expires_in": 3600})
        is_confined = request.headers["Authorization"] == "Bearer confined"
        if is_confined and request.command != "GET" and b'"promoted/' in body.replace(b": ", b":"):
            return 403, "{}"
        if request.command == "POST":
            return 200, '{"name": "x", "crc32c": "AAAAAA=="}'
        if is_confined and request.command == "DELETE" and "/o/promoted" in request.path:
            return 403, "{}"
        return (404, "") if "/o/" in request.path else (200, "{}")

    with answering(answer) as address:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", address)
        common = {"type": "service_account", "private_key": pem.decode(), "project_id": "p"}
        own, wide, confined = (
            json.dumps(common | {"client_email": name, "token_uri": f"{address}/token"})
            for name in ("own", "wide", "confined")
        )
        (tmp_path / "own.json").write_text(own)
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "own.json"))
        faults = {"": MACHINE_KEY, own: "use yourself", wide: "change promoted/", "a:b": "key file"}
        for text, fault in faults.items():
            monkeypatch.setenv(MACHINE_KEY, text)
            with pytest.raises(InputError, match=fault):
                bucket_secrets("gs://b")
        monkeypatch.setenv(MACHINE_KEY, confined)
        assert bucket_secrets("gs://b") == {MACHINE_KEY: confined}
    env = job_environment(NodeState(tmp_path))
    assert Path(env["GOOGLE_APPLICATION_CREDENTIALS"]).read_text() == confined
    assert redact(pem.decode().splitlines()[3]) == "***"


def test_the_guard_has_skypilots_programs_and_not_the_buckets_keys(monkeypatch):
    names = ("AWS_ACCESS_KEY_ID", MACHINE_KEY, f"{BUCKET_KEY}2")
    for name in names:
        monkeypatch.setenv(name, "the bucket's")
    monkeypatch.setenv("PATH", "/usr/bin")
    env = guard_environment()
    assert not env.keys() & names and env["AWS_SHARED_CREDENTIALS_FILE"] == os.devnull
    assert env["PATH"].split(":") == [str(Path(sys.executable).parent), "/usr/bin"]


def test_only_who_has_the_buckets_key_can_join_a_jobs_ray(tmp_path):
    (tmp_path / "key").write_text("{}")
    jobs = [
        {"AWS_SECRET_ACCESS_KEY": "one"},
        {"AWS_SECRET_ACCESS_KEY": "two"},
        {"AWS_SECRET_ACCESS_KEY": "two", "SKYPILOT_TASK_ID": "another"},
        {"GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key")},
    ]
    assert len({cluster_token(job) for job in jobs * 2}) == len(jobs)
    with pytest.raises(InputError, match="need a bucket"):
        cluster_token({})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "localhost,127.0.0.1,0.0.0.0"),
        ({"NO_PROXY": "a.b,localhost"}, "a.b,localhost,127.0.0.1,0.0.0.0"),
    ],
)
def test_a_proxy_is_never_asked_for_skypilots_local_server(given, expected):
    assert bypassing_proxy(given) == {"no_proxy": expected, "NO_PROXY": expected}
    assert bypassing_proxy({"no_proxy": "*"}) == {}


@pytest.mark.parametrize("pasted", ['"id:secret"', "id: secret", "id\n:secret"])
def test_a_badly_pasted_key_is_named_as_such(store, no_sts, monkeypatch, pasted):
    monkeypatch.setenv(MACHINE_KEY, pasted)
    with pytest.raises(InputError, match="without spaces or quotes"):
        bucket_secrets(store.root)


def test_the_doctor_says_which_key_machines_get(store, keyed):
    checks = spotswarm("task=doctor", "provider=lambda", f"store={store.root}", "output=json")
    assert any("Machines get minted keys" in each["text"] for each in checks.records[0]["checks"])


def test_skypilots_server_gets_none_of_our_own_secrets(monkeypatch):
    for name in (KEYS, MACHINE_KEY, TOKEN):
        monkeypatch.setenv(name, "ours")
    assert "ours" not in server_environment().values()
