import subprocess
import sys
import time
from dataclasses import asdict, replace

import pytest

from runner.store.claim import FORMAT, ClaimError, attempts, claimed

HOLD = """
import sys
from runner.store.claim import claimed
from runner.store.files import Store
with claimed(Store.at(sys.argv[1]), lease=3600):
    print(flush=True)
    sys.stdin.read()
"""


def leave_claim(store, **changes):
    """A claim as a process on another machine would leave it."""
    with claimed(store):
        pass
    holder = replace(attempts(store)[0], **{"system": "elsewhere", "released": False} | changes)
    (store / "claims").write_record("0001.json", FORMAT, asdict(holder))
    return holder


def test_a_living_holder_keeps_others_out_and_a_killed_one_does_not(store):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, store.root], **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(ClaimError, match=str(holder.pid)), claimed(store, lease=3600):
            pass
        holder.kill()
    with claimed(store, lease=3600) as claim:  # with no wait for the hour's lease
        assert claim.attempt == 2


@pytest.mark.parametrize("clock_ahead", [0, 86_400])
def test_a_claim_from_elsewhere_expires(store, clock_ahead):
    leave_claim(store, seen=time.time() + clock_ahead)
    with claimed(store, lease=0.3) as claim:
        assert claim.attempt == 2


@pytest.mark.parametrize("clock_behind", [0, 86_400])
def test_a_claim_from_elsewhere_holds_while_it_beats(store, monkeypatch, clock_behind):
    holder = leave_claim(store, host="far", seen=time.time() - clock_behind)

    def beat(seconds):
        beaten = asdict(replace(holder, seen=time.time() - clock_behind))
        (store / "claims").write_record("0001.json", FORMAT, beaten)

    monkeypatch.setattr(time, "sleep", beat)
    with pytest.raises(ClaimError, match="on far"), claimed(store, lease=600):
        pass


def test_a_claim_that_we_could_not_release_does_not_keep_us_out(store):
    with claimed(store):
        unreleased = store.read("claims/0001.json")
    store.write("claims/0001.json", unreleased)
    with claimed(store) as claim:
        assert claim.attempt == 2


def test_a_holder_that_was_taken_for_dead_finds_out(store):
    with claimed(store, lease=0.3) as claim:
        assert not claim.lost.wait(0.2)
        (store / "claims").create_record("0002.json", FORMAT, asdict(attempts(store)[0]))
        assert claim.lost.wait(60)
