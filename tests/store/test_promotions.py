import pytest

from runner.errors import InputError, SpotswarmError
from runner.store.bundle import EXPORTED, read_bundle
from runner.store.files import Store
from runner.store.promotions import Promotions, find_bundle, rolled_back


def promote(promotions, run):
    return promotions.promote(promotions.current(), {"w": run.encode()}, run, {})


def roll_back(promotions):
    current = promotions.current()
    return promotions.roll_back(current, promotions.before(current), current.run_id)


def test_rollbacks_undo_promotions_one_by_one_and_keep_the_history(store):
    promotions = Promotions(store, "es")
    for run in "abc":
        promote(promotions, run)
    assert roll_back(promotions).run_id == "b"
    promote(promotions, "d")
    assert [roll_back(promotions).run_id for _ in range(2)] == ["b", "a"]
    with pytest.raises(InputError, match="no earlier model"):
        roll_back(promotions)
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
        roll_back(promotions)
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


def test_current_keeps_no_file_of_an_earlier_model(store):
    promotions, files = Promotions(store, "es"), {"w": b"a", "parent/w": b"p"}
    promotions.add_export(files, dict.fromkeys(EXPORTED, b"a's"))
    promotions.promote(None, files, "a", {})
    current = store / "promoted/es/current"
    assert current.read("model.onnx") == b"a's" == read_bundle(current)["model.onnx"]
    promote(promotions, "b")
    assert current.list(recursive=True) == ["manifest.json", "w"] and promotions.onnx is None
    roll_back(promotions)
    assert current.read("model.onnx") == b"a's"


def test_a_change_that_is_killed_before_current_moves_has_not_happened(store, monkeypatch):
    promotions = Promotions(store, "es")
    for run in "ab":
        promote(promotions, run)
    with monkeypatch.context() as killed:
        killed.setattr(Promotions, "show", lambda self, change: None)
        promote(promotions, "c")
        roll_back(promotions)
    assert promotions.current().run_id == "b" and promotions.cut_short().action == "rollback"
    assert rolled_back(store) == {}
    promote(promotions, "d")
    assert [roll_back(promotions).run_id for _ in range(2)] == ["b", "a"]
    assert "".join(change.run_id for change in promotions.history()) == "abdba"
    assert read_bundle(store / "promoted/es/current") == {"w": b"a"}


def test_a_killed_rollback_of_a_name_without_current_does_not_count(tmp_path, monkeypatch):
    promotions, show = Promotions(Store.at(tmp_path), "es"), Promotions.show
    for run in "abc":
        promote(promotions, run)
    (tmp_path / "promoted/es/current").unlink()
    monkeypatch.setattr(Promotions, "show", lambda self, c: c.action == "promote" and show(self, c))
    roll_back(promotions)
    assert promotions.current().run_id == "c"


def test_a_rollback_bars_its_run_under_every_name_until_it_is_promoted_again(store):
    one, other = Promotions(store, "one"), Promotions(store, "other")
    for promotions, runs in ((one, "ax"), (other, "bxc")):
        for run in runs:
            promote(promotions, run)
    assert roll_back(one).run_id == "a" and roll_back(other).run_id == "b"
    assert rolled_back(store) == {"x": "one", "c": "other"}
    promote(one, "x")
    assert rolled_back(store) == {"c": "other"}


@pytest.mark.parametrize("name", ["../x", "a/b", "<b>", ".hidden", "=1+1"])
def test_a_name_cannot_leave_its_folder(tmp_path, name):
    with pytest.raises(InputError, match="letters"):
        Promotions(tmp_path, name)
