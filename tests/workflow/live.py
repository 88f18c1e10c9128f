"""Looks at a promoted name as a trading system would."""

import json
from pathlib import Path

import onnxruntime

from runner.store.bundle import read_bundle
from runner.store.files import Store


def exported_run(file):
    """The id of the run that an ONNX file was made from. It fails unless the file loads."""
    metadata = onnxruntime.InferenceSession(str(file)).get_modelmeta().custom_metadata_map
    return json.loads(metadata["spotswarm.run_id"])


def live_files(name, store="runs"):
    return read_bundle(Store.at(Path(store, "promoted", name, "current").resolve()))


def live_run(name, store="runs"):
    """The id of the run in `current/`, once that is seen to be whole and to have its export."""
    files = live_files(name, store)
    run_id = json.loads(files["provenance.json"])["run_id"]
    file = Path(store, "promoted", name, "current/model.onnx")
    assert exported_run(file) == run_id and files["model.onnx"] == file.read_bytes()
    assert json.loads(files["model.json"])["last_trained_bar"].encode() in files["model.onnx"]
    return run_id


def is_refit(name, store="runs"):
    return "parent/model.json" in live_files(name, store)
