import pytest

from runner.errors import InputError, SpotswarmError
from runner.store.bundle import EXPORTED, read_bundle
from runner.store.promotions import Promotions, find_bundle, rolled_back


def promote(promotions, run):
    return promotions.promote(promotions.current(), {"w": run.encode()}, run, {})


def roll_back(promotions):
    return promotions.roll_back(promotions.current())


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


def test_a_change_counts_only_once_current_has_moved(store, monkeypatch):
    promotions = Promotions(store, "es")
    for run in "ab":
        promote(promotions, run)
    with monkeypatch.context() as killed:
        killed.setattr(Promotions, "finish", lambda self: None)
        promote(promotions, "c")
    assert promotions.current().run_id == promotions.history()[-1].run_id == "b"
    assert promotions.unfinished().run_id == "c"
    assert roll_back(promotions).run_id == "a" and rolled_back(store) == {"b": "es"}
    assert read_bundle(store / "promoted/es/current") == {"w": b"a"}


@pytest.mark.parametrize("name", ["../x", "a/b", "<b>", ".hidden", "=1+1"])
def test_a_name_cannot_leave_its_folder(tmp_path, name):
    with pytest.raises(InputError, match="letters"):
        Promotions(tmp_path, name)
