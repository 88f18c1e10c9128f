import pytest

from runner.errors import InputError, SpotswarmError
from runner.store.bundle import read_bundle
from runner.store.promotions import Promotions, find_bundle


def promote(promotions, run):
    return promotions.promote(promotions.current(), {"w": run.encode()}, run, {})


def test_rollbacks_undo_promotions_one_by_one_and_keep_the_history(store):
    promotions = Promotions(store, "es")
    for run in "abc":
        promote(promotions, run)
    assert promotions.roll_back().run_id == "b"
    promote(promotions, "d")
    assert [promotions.roll_back().run_id for _ in range(2)] == ["b", "a"]
    with pytest.raises(InputError, match="no earlier model"):
        promotions.roll_back()
    assert "".join(change.run_id for change in promotions.history()) == "abcbdba"
    assert read_bundle(find_bundle("es", store)) == {"w": b"a"}


def test_a_promotion_over_a_model_that_is_no_longer_current_changes_nothing(store):
    promotions = Promotions(store, "es")
    first = promote(promotions, "a")
    promote(promotions, "b")
    with pytest.raises(SpotswarmError, match="meanwhile"):
        promotions.promote(first, {"w": b"c"}, "c", {})
    assert promotions.current().run_id == "b"


def test_a_rollback_never_lands_on_a_damaged_model(store):
    promotions = Promotions(store, "es")
    promotions.bundle(promote(promotions, "a")).write("w", b"x")
    promote(promotions, "b")
    with pytest.raises(InputError, match="damaged"):
        promotions.roll_back()
    assert promotions.current().run_id == "b"


def test_a_damaged_change_is_never_replaced_by_an_older_one_unasked(store):
    promotions = Promotions(store, "es")
    for run in "abc":
        promote(promotions, run)
    store.write("promoted/es/history/000001.json", b"{")
    assert [change.run_id for change in promotions.history()] == ["b", "c"]
    store.write("promoted/es/history/000003.json", b"{")
    assert promotions.history() == []
    with pytest.raises(InputError, match="delete it and promote again"):
        find_bundle("es", store)


@pytest.mark.parametrize("name", ["../x", "a/b", "<b>", ".hidden", "=1+1"])
def test_a_name_cannot_leave_its_folder(tmp_path, name):
    with pytest.raises(InputError, match="letters"):
        Promotions(tmp_path, name)
