"""A program's files as checkpoints and weights, which the store keeps as tensors of bytes."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from runner.store.files import Store, sha256
from runner.store.tree import FOLDER, TREE, Entry, Tree

STRAYS = "/strays"  # beside the listing: what the program wrote elsewhere, a name on each line


def as_tensor(data: bytes) -> Tensor:
    return torch.tensor(np.frombuffer(data, np.uint8))


def tree_of(tensors: Mapping[str, Tensor], run: Store, objects: str) -> Tree:
    """The tree that the tensors list. In the first format, they are the files themselves."""
    if TREE in tensors:
        return Tree.read(tensors[TREE].numpy().tobytes(), run)
    entries: dict[str, Entry] = {}
    for name, data in ((name, tensor.numpy().tobytes()) for name, tensor in tensors.items()):
        entry: Entry = {"sha256": sha256(data), "executable": False, "mtime_ns": time.time_ns()}
        entries[str(Path(FOLDER, name))] = {} if name.endswith("/") else entry
        (run / objects).write(sha256(data), data)
    return Tree.read(Tree(entries, objects).listing(), run)
