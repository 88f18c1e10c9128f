import io
from functools import partial

import pytest

from runner.cloud.agent import heartbeat, host
from runner.cloud.backend import Heartbeat
from runner.cloud.backends import transfer
from runner.ledger.records import Submission
from runner.store.files import Store
from tests.cloud.samples import a_launch
from tests.drive import need

# Stands where ssh does: it counts its calls, fails those that a file lists, and runs the rest here.
SHELL = """
echo >> "$0.calls"
grep -qx "$(wc -l < "$0.calls")" "$0.failing" && exit 255
shift
exec "$@"
"""


@pytest.fixture
def sides(tmp_path, monkeypatch):
    need("rsync")
    monkeypatch.setattr(transfer, "_PAUSES", (0, 0, 0))
    launch = a_launch(store=str(tmp_path / "my runs"))
    there, here = Store.at(tmp_path / "machine"), Store.at(launch.store)
    run = launch.runs[0].run_id
    there.write(f"{run}/new", b"new")
    here.write(f"{run}/old", b"old")
    here.write("rother/kept", b"kept")
    (tmp_path / "shell").write_text(SHELL)

    def pull(failing=(), beats=True, fetching=False):
        (tmp_path / "shell.failing").write_text("".join(f"{call}\n" for call in failing))
        if beats:
            folder = heartbeat.heartbeat_folder(there.root, launch.name)
            heartbeat.write_heartbeat(folder, "1-a.json", Heartbeat(1, 0.0, 1.0, 1.0, "done"))
        shell, submission = ["sh", str(tmp_path / "shell")], Submission(1, 0, 0.0, 0.0, fetching)
        copy = partial(transfer.rsync, shell, f"host:{there.root}")
        pulled = transfer.pull(copy, launch, submission, tmp_path / "incoming")
        return pulled, sorted(name.rpartition("/")[2] for name in here.list(recursive=True))

    return pull


def test_a_run_is_mirrored_after_three_failures_and_others_are_untouched(sides):
    assert sides(failing=(2, 3, 4)) == (True, ["1-a.json", "kept", "new"])


def test_done_is_never_heard_without_the_results(sides):
    assert sides(failing=(2, 3, 4, 5)) == (False, ["kept", "old"])


def test_nothing_is_deleted_for_a_machine_that_was_never_sent_our_files(sides):
    assert sides(beats=False) == (False, ["kept", "old"])
    assert sides(beats=False, fetching=True) == (True, ["kept", "new", "old"])


def sent(root, *names):
    stream = io.BytesIO()
    host.send_files(root, names, stream)
    return stream.getvalue()


def test_a_file_from_a_host_arrives_whole_or_not_at_all(tmp_path):
    Store.at(tmp_path / "there").write("run/é b", b"line\n" * 9)
    data = sent(tmp_path / "there", "run/gone", "run/é b")
    with pytest.raises(ValueError, match="broke off"):
        host.receive_files(io.BytesIO(data[:-9]), tmp_path / "here", ["run"])
    assert not host.listing(tmp_path / "here", ["run"])
    host.receive_files(io.BytesIO(data), tmp_path / "here", ["run"])
    assert (
        host.listing(tmp_path / "here", ["run"]) == host.listing(tmp_path / "there", ["run"]) != {}
    )


@pytest.mark.parametrize("name", ["other/file", "run/../other/file", "{}/there/other/file"])
def test_a_host_can_write_only_where_it_was_asked_to(tmp_path, name):
    for file in ("run/file", "other/file"):
        Store.at(tmp_path / "there").write(file, b"x")
    data = sent(tmp_path / "there", name.format(tmp_path))
    with pytest.raises(ValueError, match="not asked for"):
        host.receive_files(io.BytesIO(data), tmp_path / "here", ["run"])
