"""A trial's last three checkpoints."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import safetensors.torch
from torch import Tensor

from runner.errors import DamagedError
from runner.store.files import Store, seal, to_json, unseal

FORMAT = 1
_KEPT = 3
log = logging.getLogger(__name__)


def pack(tensors: Mapping[str, Tensor]) -> bytes:
    """Tensors as safetensors. Each is copied, because that format refuses shared storage."""
    copies = {k: t.detach().to("cpu", copy=True).contiguous() for k, t in tensors.items()}
    return safetensors.torch.save(copies)


def unpack(data: bytes) -> dict[str, Tensor]:
    return safetensors.torch.load(data)


@dataclass(frozen=True)
class Checkpoints:
    folder: Store
    attempt: int = 0  # each attempt writes under its own number, so two never mix their files

    def save(self, step: int, tensors: Mapping[str, Tensor], state: Mapping[str, Any]) -> None:
        """Keep `tensors` and the JSON-able `state` as the checkpoint after `step` steps."""
        name = f"{self.attempt:04d}-{step:010d}"
        files = {"tensors.safetensors": pack(tensors), "state.json": to_json(state)}
        seal(self.folder / name, FORMAT, files)
        for old in self.folder.list()[:-_KEPT]:
            self.folder.delete(old)

    def discard_after(self, step: int) -> None:
        """Delete the checkpoints beyond a step, which would push out a rewound trial's."""
        for name in self.folder.list():
            if int(name.rpartition("-")[2]) > step:
                self.folder.delete(name)

    def latest(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        """The tensors and the state of the newest checkpoint that is whole."""
        for name in reversed(self.folder.list()):
            try:
                files = unseal(self.folder / name, FORMAT)
            except DamagedError as error:
                log.warning("%s Going back to the checkpoint before it.", error)
                files = None
            if files is not None:
                return unpack(files["tensors.safetensors"]), json.loads(files["state.json"])
            # Left there, the broken one would count among the last three, and push out a good one.
            self.folder.delete(name)
        return None
