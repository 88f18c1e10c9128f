"""Named groups of tensors in the one flat mapping that a checkpoint holds."""

from collections.abc import Mapping

from torch import Tensor


def join(**groups: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{group}/{name}": t for group, named in groups.items() for name, t in named.items()}


def group_of(tensors: Mapping[str, Tensor], group: str) -> dict[str, Tensor]:
    prefix = f"{group}/"
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
