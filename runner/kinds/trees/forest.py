"""Decision trees as plain arrays, which is how checkpoints and bundles hold them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_LEAF_STEP = 2.0**-16  # sums of its multiples are exact in float32, and so the same in any order
_WALKED_AT_ONCE = 2**15  # rows times trees, that stay in the processor's cache


@dataclass(frozen=True)
class Forest:
    """Complete binary trees. Tree t corrects quantile t % 3, and each array has a row for it.

    Nodes are numbered breadth first. From node n, a row goes on to 2n + 2 if its input is above
    the threshold, and else to 2n + 1. The fields' names and this order are a stored format.
    """

    inputs: NDArray[np.int32]  # (trees, nodes): the feature that each node tests
    thresholds: NDArray[np.float32]  # (trees, nodes)
    leaves: NDArray[np.float32]  # (trees, nodes + 1)

    @classmethod
    def blank(cls, trees: int, depth: int) -> Self:
        """Trees that correct nothing."""
        nodes, leaves = (trees, 2**depth - 1), (trees, 2**depth)
        return cls(np.zeros(nodes, np.int32), np.zeros(nodes, "f"), np.zeros(leaves, "f"))

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor]) -> Self:
        return cls(**{name: tensor.numpy() for name, tensor in tensors.items()})

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(**{k: np.concatenate([vars(p)[k] for p in parts]) for k in vars(parts[0])})

    def __len__(self) -> int:
        return len(self.leaves)

    def tensors(self, trees: int | None = None) -> dict[str, Tensor]:
        """Its first so many trees, or all."""
        return {name: torch.tensor(array[:trees]) for name, array in vars(self).items()}

    def scaled(self, factor: float) -> Self:
        return replace(self, leaves=(self.leaves * (factor / _LEAF_STEP)).round() * _LEAF_STEP)

    def corrections(self, values: NDArray[np.float32]) -> NDArray[np.float64]:
        """From features (rows, inputs) to each quantile's sum of leaves (rows, 3)."""
        trees, nodes = self.inputs.shape
        sums, step = np.zeros((len(values), 3)), _WALKED_AT_ONCE // (trees or 1) + 1
        roots = np.arange(trees) * nodes
        for start in range(0, len(values), step):
            block = values[start : start + step]
            rows, at = np.arange(0, block.size, block.shape[1])[:, None], roots
            for _ in range(nodes.bit_length()):
                above = block.take(rows + self.inputs.take(at)) > self.thresholds.take(at)
                at = 2 * at + (1 - roots) + above
            leaves = self.leaves.take(at + (np.arange(trees) - nodes))
            sums[start : start + step] = leaves @ np.tile(np.eye(3), (trees // 3, 1))
        return sums


def quantiles_from(
    corrections: NDArray[np.float64], multiples: Sequence[float], unit: NDArray[np.float32]
) -> NDArray[np.float32]:
    return np.sort(unit[:, None] * (corrections + multiples), axis=1).astype(np.float32)
