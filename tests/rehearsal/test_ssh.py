"""provider=ssh, against a real sshd on a machine that has Python, and neither pip, uv nor rsync."""

import subprocess
import time
from pathlib import Path

import pytest

import runner
from runner.store.claim import attempts
from runner.store.files import Store
from tests.drive import TOY, bars_file
from tests.program.projects import cargo_workspace
from tests.rehearsal import rust
from tests.rehearsal.cloud import wait_for
from tests.rehearsal.user import TINY

REAL_BARS = Path(__file__).parents[3] / "shared/data/bars/NQ_1m_180d.parquet"
PLANTED = (".aws/credentials", ".runpod/config.toml", ".ssh/sky-cluster-key")
BOX = """
rm /usr/bin/rsync ~/.local/bin/uv
printf '[global]\\nno-index = true\\nfind-links = /opt/wheels\\n' > /etc/pip.conf
cd; mkdir -p .aws .runpod .ssh /run/sshd
for file in {planted}; do echo mine > $file; done
echo '{key}' > .ssh/authorized_keys
echo 'printf "Welcome to the box"' >> .bashrc
ssh-keygen -A; sed -i 's/required *pam_loginuid/optional pam_loginuid/' /etc/pam.d/sshd
/usr/sbin/sshd; touch /run/ready; sleep infinity
"""


@pytest.fixture
def box(user):
    """The user's ssh knows it as `box`."""
    key, tools = user.folder / "key", user.folder / "bin"
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key], check=True)
    public = key.with_suffix(".pub").read_text().strip()
    pod = user.cloud.box(BOX.format(planted=" ".join(PLANTED), key=public))
    (user.folder / "ssh_config").write_text(
        f"Host box\nHostName {pod.address}\nIdentityFile {key}\n"
        f"StrictHostKeyChecking accept-new\nUserKnownHostsFile {user.folder}/known_hosts\n"
    )
    tools.mkdir()
    (tools / "ssh").write_text(f'#!/bin/sh\nexec /usr/bin/ssh -F {user.folder}/ssh_config "$@"\n')
    (tools / "ssh").chmod(0o755)
    user.env["PATH"], user.store = f"{tools}:{user.env['PATH']}", str(user.folder / "runs")
    del user.env["SPOTSWARM_ALLOW_CPU"]
    wait_for("sshd", user.cloud.file_on(pod, "run/ready").exists)
    yield pod
    if pod in user.cloud.pods("box"):
        user.cloud.preempt(pod)


def outside_our_folder(disk):
    """All that was written on the machine, but for sshd's own record of logins."""
    skipped = ("root/spotswarm", "run", "var/log")
    found = (file for file in disk.rglob("*") if file.is_file())
    return {
        f: f.read_bytes() for f in found if not any(f.is_relative_to(disk / s) for s in skipped)
    }


@pytest.mark.ci
def test_a_search_survives_a_cut_connection_and_a_killed_command(user, box):
    disk = user.cloud.file_on(box, "")
    before = outside_our_folder(disk)
    bars = bars_file(user.folder / "bars.parquet")
    bars = f"dataset.path={REAL_BARS}" if REAL_BARS.exists() else bars
    job = ("provider=ssh", "provider.host=root@box", "dataset=nq", bars, "search.trials=4")
    job += ("train.epochs=2", "train.steps_per_epoch=150", "train.checkpoint_seconds=1")
    job += ("search.ensemble=2", "refit=true")

    first = user.start(*job)
    first.wait_for("a heartbeat at home", user.heartbeats)
    with user.cloud.unreachable(box):
        first.wait_for("its noticing", lambda: "Trying again" in first.said)
    first.process.kill()
    second = user.start(*job)
    (result,) = second.records()

    assert "Attaching" in second.said and result["cost_usd"] == 0 and runner.load(result["bundle"])
    stored = (Store.at(user.store) / result["run_id"]).read_record("result.json", 1)
    assert [each["host"] for each in stored["attempts"]] == [f"pod{box.pod_id}"]
    assert len(result["trials"]) == 4
    refit = Store.at(result["refit"]["bundle"])
    assert [each.host for each in attempts(refit.parent)] == [f"pod{box.pod_id}"]
    assert runner.load(refit.root).facts["members"] == 2
    assert box in user.cloud.pods("box") and outside_our_folder(disk) == before
    assert all((disk / "root" / name).read_text() == "mine\n" for name in PLANTED)
    assert not list(disk.glob("root/spotswarm/*/work")) and user.launches()[0].outcome == "done"
    wait_for("its heartbeat's end", lambda: not user.process_of("runner.cloud.agent.heartbeat"), 30)


def test_a_cancelled_job_resumes_and_a_machine_that_is_gone_can_be_given_up(user, box):
    job = (*TOY, *TINY, "provider=ssh", "provider.host=root@box", "provider.usd_per_hour=0.5")
    job += ("model.params.pause=0.05", "train.steps_per_epoch=1500", "train.checkpoint_seconds=1")
    (report,) = user.start(*job, "task=doctor").records()
    assert report["checks"][-1]["state"] == "ok" and "no driver" in report["checks"][-1]["text"]
    user.start(*job).finish(2)  # it costs money, so it needs approval

    command = user.start(*job, "approve=true")
    command.wait_for("a checkpoint at home", user.has_checkpoint)
    command.process.kill()
    (cancelled,) = user.start("task=cancel").records()
    assert cancelled["state"] == "cancelled" and not user.job_process()
    (result,) = user.start(*job, "approve=true").records()
    assert result["trials"][0]["resumed_step"] > 0
    hours = sum(launch.rented_hours for launch in user.launches())
    assert result["cost_usd"] == pytest.approx(0.5 * hours, rel=0.05)

    user.start(*job, "seed=1", "approve=true", "detach=true").records()
    user.cloud.preempt(box)
    began = time.time()
    (given_up,) = user.start("task=cancel", "approve=true").records()
    assert given_up["state"] == "cancelled" and user.launches()[-1].submissions[-1].ended > began


def test_a_cargo_workspace_is_built_once_with_the_hosts_own_rust(user, box):
    with rust.served(rust.pack(user.folder / "rust.tar")) as install:
        subprocess.run([user.folder / "bin/ssh", "root@box", install], check=True)
    job = (*cargo_workspace(user.folder / "ws"), bars_file(user.folder / "bars.parquet"))
    job += ("provider=ssh", "provider.host=root@box", "name=m", "train.epochs=5")
    first = user.start(*job)
    (result,) = first.records()
    weights = "promoted/m/current/outputs/ml/trained_models/mamba2_best.safetensors"
    assert result["promoted"] and Path(user.store, weights).is_file() and len(result["trials"]) == 4

    second = user.start(*job, "seed=1", "search=none")
    assert second.records()[0]["promoted"]
    assert "Building mamba" in first.said and "Building mamba" not in second.said
    assert not (user.folder / "home/programs/builds").exists()
