"""Copies of named tensors in one buffer on a device, which reaches the CPU in one transfer."""

from collections.abc import Mapping

import torch
from torch import Tensor

_ALIGNMENT = 16  # bytes, of the widest element


class Snapshots:
    """Room for `count` copies of some tensors. The first is taken at once."""

    def __init__(self, tensors: Mapping[str, Tensor], device: torch.device, count: int = 1) -> None:
        # With the widest elements first, each tensor begins at a multiple of its element's size.
        names = sorted(tensors, key=lambda name: -tensors[name].element_size())
        self._layout = {name: (tensors[name].dtype, tensors[name].shape) for name in names}
        self._sizes = [tensors[name].nbytes for name in names]
        self._bytes = sum(self._sizes)
        padded = self._bytes + -self._bytes % _ALIGNMENT
        self._copies = torch.empty(count, padded, dtype=torch.uint8, device=device)
        self.save(0, tensors)

    def fits(self, tensors: Mapping[str, Tensor]) -> bool:
        """Whether these have the names, types and shapes that there is room for."""
        return self._layout == {name: (t.dtype, t.shape) for name, t in tensors.items()}

    def save(self, index: int, tensors: Mapping[str, Tensor]) -> None:
        copy = self._copies[index, : self._bytes]
        torch.cat([_bytes_of(tensors[name]).to(copy.device) for name in self._layout], out=copy)

    @torch.no_grad()
    def restore(self, index: int, tensors: Mapping[str, Tensor]) -> None:
        """Fill `tensors` in place. One that is newer than the copy, such as a sum, becomes 0."""
        saved = self._unpack(self._copies[index])
        torch._foreach_copy_([tensors[name] for name in saved], list(saved.values()))
        for name in tensors.keys() - saved.keys():
            tensors[name].zero_()

    def to_cpu(self) -> list[dict[str, Tensor]]:
        """All copies, on the CPU. This waits for the device."""
        # Cloned, so that keeping one copy does not keep the others.
        return [self._unpack(copy.clone()) for copy in self._copies.cpu()]

    def _unpack(self, copy: Tensor) -> dict[str, Tensor]:
        pieces = copy[: self._bytes].split(self._sizes)
        return {
            name: piece.view(dtype).view(shape)
            for piece, (name, (dtype, shape)) in zip(pieces, self._layout.items(), strict=True)
        }


def _bytes_of(tensor: Tensor) -> Tensor:
    # Unlike `flatten`, this also gives a single element the stride that `view` demands.
    return tensor.detach().contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8)
