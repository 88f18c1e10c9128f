"""One contract for a folder and for a real S3 server."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from runner.errors import DamagedError, InputError, StoreError
from runner.store.bundle import read_bundle, write_bundle
from runner.store.files import Store


def test_files_come_back_as_written(store):
    assert store.read("a/b c é.gz") is None and store.list() == []
    store.write("a/b c é.gz", b"one")
    store.write("a/b c é.gz", b"two")
    store.write("empty", b"")
    assert (store.read("a/b c é.gz"), store.read("empty")) == (b"two", b"")
    assert store.list() == ["a", "empty"]
    assert store.list(recursive=True) == ["a/b c é.gz", "empty"]
    store.delete("a")
    store.delete("never there")
    assert store.list() == ["empty"]


def test_a_record_that_is_being_rewritten_is_never_read_torn(store):
    store.write_record("r", 1, "")
    with ThreadPoolExecutor(1) as pool:
        writing = pool.map(lambda n: store.write_record("r", 1, "x" * n), range(40))
        assert all(set(store.read_record("r", 1)) <= {"x"} for _ in range(40))
        list(writing)


def test_of_many_who_create_a_record_one_succeeds(store):
    with ThreadPoolExecutor(6) as pool:
        won = list(pool.map(lambda n: store.create_record("x.json", 1, n), range(6)))
    assert won.count(True) == 1
    assert store.read_record("x.json", 1) == won.index(True)


def test_a_record_notices_every_changed_or_missing_byte(tmp_path):
    store, body = Store.at(tmp_path), {"loss": 0.25, "by": {"10": 1, "9": 2}}
    store.write_record("r", 1, {"loss": 0.25, "by": {10: 1, 9: 2}})
    data = store.read("r")
    assert store.read_record("r", 1) == body
    for at in range(len(data) - 1):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]):
            (tmp_path / "r").write_bytes(damaged)
            with pytest.raises(DamagedError):
                store.read_record("r", 1)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    Store.at(tmp_path).write_record("r", 2, {})
    with pytest.raises(InputError, match="Upgrade"):
        Store.at(tmp_path).read_record("r", 1)


def test_a_store_that_cannot_be_written_names_the_fix(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="yours to write"):
        Store.at(tmp_path / "file").write("x", b"")


def test_a_bundle_is_real_only_when_whole(store):
    store.write("w", b"1")
    with pytest.raises(InputError, match="no bundle"):
        read_bundle(store)
    write_bundle(store, {"w": b"1", "c": b"2"})
    assert read_bundle(store) == {"w": b"1", "c": b"2"}
    store.write("w", b"3")
    with pytest.raises(DamagedError, match="w fails its checksum"):
        read_bundle(store)
    store.delete("c")
    with pytest.raises(DamagedError, match="c is missing"):
        read_bundle(store)
