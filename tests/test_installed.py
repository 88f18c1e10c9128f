"""The product as a user installs it, in an empty folder, and with its every socket watched."""

import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.drive import BRIEF, ROOT, need, spawned

PIP = ("-m", "pip", "--quiet")
BUILT_HERE = ("--no-deps", "--no-build-isolation", "--no-index")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of what the package is built from."""
    folder = tmp_path_factory.mktemp("source")
    for name in ("runner", "spotswarm", "conf", "models", "sky"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=ignore)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    git = (need("git"), "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], ["commit", "-m", "all"]):
        subprocess.run([*git, *command], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, *PIP, "wheel", *BUILT_HERE, "-w", folder, source], check=True)
    return next(folder.glob("*.whl"))


def install(what, folder):
    """A new environment with `what` in it. It borrows our dependencies, but not our checkout."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [folder / "bin/python", *PIP, "install", "--ignore-installed", *BUILT_HERE, what]
    subprocess.run(pip, check=True)
    where = [folder / "bin/python", "-c", "import runner.models as m; print(m.__file__)"]
    assert subprocess.check_output(where, text=True).startswith(str(packages))
    return folder / "bin/spotswarm"


def test_the_wheel_holds_every_file_and_nothing_at_the_top_but_our_two_packages(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    tops = {name.partition("/")[0] for name in names if "dist-info" not in name}
    assert tops == {"runner", "spotswarm"}
    expected = {
        str(Path("" if top == "runner" else "runner", file.relative_to(ROOT)))
        for top in ("runner", "conf", "models", "sky")
        for file in (ROOT / top).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert expected - names == set()


def test_an_install_from_git_runs(source, folder):
    program = install(f"git+{source.as_uri()}", folder / "env")
    record = spawned("search=none", *BRIEF, "output=json", command=[program]).record
    assert Path(record["bundle"], "weights.safetensors").is_file()


@pytest.mark.known_failure("hydra-ecosystem/hydra 2125")
def test_the_main_job_runs_from_the_wheel_and_stays_on_loopback(wheel, folder):
    program, trace = install(wheel, folder / "env"), folder / "trace"
    # The network has an address and a default route that lead nowhere: so anything that would
    # use the real ones tries these, and is seen, and yet nothing can leave.
    network = (
        "ip link set lo up && ip link add near type veth peer name far && ip link set near up && "
        'ip addr add 192.0.2.2/24 dev near && ip route add default via 192.0.2.1 && exec "$@"'
    )
    watched = [need("unshare", "-rn", need("ip"), "link"), "-rn", "sh", "-c", network, "sh"]
    watched += [need("strace"), "-f", "-qq", "--seccomp-bpf", "-o", trace]
    watched += ["-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-e", "signal=none", "-s", "0"]
    (folder / "empty").mkdir()
    environment = {"HOME": str(folder), "PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    job = ("model=mamba2", "gpu=rtx4090", "search.trials=2", *BRIEF, "output=json")
    answer = spawned(*job, command=[*watched, program], cwd="empty", env=environment)

    assert [trial["status"] for trial in answer.record["trials"]] == ["done", "done"]
    assert "$0.34" in answer.err and "no cloud" in answer.err.lower()
    addresses = re.findall(r'inet_addr\("(.*?)"\)|inet_pton\(AF_INET6, "(.*?)"', trace.read_text())
    assert len(addresses) > 10
    assert {v4 or v6 for v4, v6 in addresses} <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
