import pytest
import torch

from runner.store.checkpoints import Checkpoints, pack, unpack


def saved(store, steps):
    checkpoints = Checkpoints(store, attempt=1)
    for step in steps:
        checkpoints.save(step, {"w": torch.full((2,), step)}, {"step": step})
    return checkpoints


def test_the_last_three_are_kept(store):
    tensors, state = saved(store, [8, 9, 10, 11]).latest()
    assert (tensors["w"].tolist(), state) == ([11, 11], {"step": 11})
    kept = {name.partition("/")[0] for name in store.list(recursive=True)}
    assert sorted(int(name[5:]) for name in kept) == [9, 10, 11]


@pytest.mark.parametrize("file", ["tensors.safetensors", "state.json", "manifest.json"])
def test_a_damaged_one_falls_back_to_the_one_before(store, file, caplog):
    checkpoints = saved(store, [1, 2])
    name = f"{store.list()[-1]}/{file}"
    store.write(name, store.read(name)[:-3])
    assert checkpoints.latest()[1] == {"step": 1}
    assert "damaged" in caplog.text


def test_one_that_was_cut_short_does_not_count(store):
    checkpoints = saved(store, [1, 2])
    store.delete(f"{store.list()[-1]}/manifest.json")
    assert checkpoints.latest()[1] == {"step": 1}


def test_tensors_that_share_storage_round_trip():
    flat = torch.arange(6.0)
    back = unpack(pack({"a": flat[:4].view(2, 2).T, "b": flat[2:]}))
    assert (back["a"].tolist(), back["b"].tolist()) == ([[0, 2], [1, 3]], [2, 3, 4, 5])
