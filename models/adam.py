"""AdamW with gradient clipping, in one fused kernel and without a wait for the device."""

from collections.abc import Iterable

import torch
from torch import Tensor


class Adam:
    """Replaces `torch.optim`, whose import and overhead outweigh a small network's update."""

    def __init__(
        self, weights: Iterable[Tensor], *, clip: float, decay: float = 0.0, eps: float = 1e-8
    ) -> None:
        self.rate: float | Tensor = 0.0  # set before each step; a tensor in a captured one
        self._decay, self._eps = decay, eps
        self._weights = [w for w in weights if w.requires_grad]
        first = self._weights[0]
        sizes = [w.numel() for w in self._weights]
        self._gradient, self._mean, self._square = (first.new_zeros(sum(sizes)) for _ in range(3))
        # Tensors, because a number is turned into one anew at each use.
        self._count, self._one, self._clip = (
            torch.full((), value, device=first.device) for value in (0.0, 1.0, float(clip))
        )

        def pieces(flat: Tensor) -> list[Tensor]:
            return [p.view_as(w) for p, w in zip(flat.split(sizes), self._weights, strict=True)]

        self._gradients, self._means = pieces(self._gradient), pieces(self._mean)
        self._squares = pieces(self._square)
        for weight, gradient in zip(self._weights, self._gradients, strict=True):
            weight.grad = gradient  # so one operation clips or clears them all
        self._matrices = [w for w in self._weights if w.ndim > 1]

    @torch.no_grad()
    def step(self) -> Tensor:
        """Apply the gradients and clear them. Returns their norm before clipping."""
        norm: Tensor = torch.linalg.vector_norm(self._gradient)
        self._gradient.div_(norm.div(self._clip).clamp_(min=self._one))
        self._count.add_(self._one)
        rate = self.rate
        if isinstance(rate, Tensor) and not rate.is_cpu:
            rate = rate.float()  # the only kind that a GPU's fused kernels take
        if self._decay and self._matrices:
            torch._foreach_mul_(self._matrices, 1 - rate * self._decay)
        torch._fused_adam_(
            self._weights,
            self._gradients,
            self._means,
            self._squares,
            [],
            [self._count] * len(self._weights),
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self._eps,
            amsgrad=False,
            maximize=False,
        )
        self._gradient.zero_()
        return norm

    def state(self) -> dict[str, Tensor]:
        return {"mean": self._mean, "square": self._square, "count": self._count}
