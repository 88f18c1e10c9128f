"""The gated layers of the Temporal Fusion Transformer.

Given `copies`, a layer is that many independent layers, applied to (copies, rows, features).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Dense(nn.Module):
    def __init__(self, inputs: int, outputs: int, copies: tuple[int, ...] = ()) -> None:
        super().__init__()
        spread = (2 / (inputs + outputs)) ** 0.5
        self.weight = nn.Parameter(spread * torch.randn(*copies, outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(*copies, outputs))

    def forward(self, x: Tensor) -> Tensor:
        if self.bias.ndim == 1:
            return F.linear(x, self.weight, self.bias)
        return torch.baddbmm(self.bias[:, None], x, self.weight.mT)


class Norm(nn.Module):
    def __init__(self, size: int, copies: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(*copies, size))
        self.bias = nn.Parameter(torch.zeros(*copies, size))

    def forward(self, x: Tensor) -> Tensor:
        if self.bias.ndim == 1:
            return F.layer_norm(x, x.shape[-1:], self.weight, self.bias)
        normed = F.layer_norm(x, x.shape[-1:])
        return torch.addcmul(self.bias[:, None], normed, self.weight[:, None])


class GatedSkip(nn.Module):
    """norm(skip + GLU(x)): the gate lets the network do without the layers before it."""

    def __init__(
        self, inputs: int, outputs: int, dropout: float, copies: tuple[int, ...] = ()
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.gate, self.norm = Dense(inputs, 2 * outputs, copies), Norm(outputs, copies)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        gated = F.glu(self.gate(F.dropout(x, self.dropout, self.training)))
        out: Tensor = self.norm(skip + gated)
        return out


class Stretch(nn.Module):
    """Fits a skip connection to another size by interpolation, as pytorch-forecasting does."""

    matrix: Tensor

    def __init__(self, inputs: int, outputs: int, copies: tuple[int, ...] = ()) -> None:
        super().__init__()
        distance = torch.arange(inputs)[:, None] - torch.linspace(0, inputs - 1, outputs)
        self.register_buffer("matrix", (1 - distance.abs()).clamp(min=0), persistent=False)
        self.mask, self.norm = nn.Parameter(torch.zeros(*copies, outputs)), Norm(outputs, copies)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.norm(x @ (self.matrix * 2 * self.mask.sigmoid().unsqueeze(-2)))
        return out


class GatedResidual(nn.Module):
    """The paper's gated residual network. A constant context is part of its first bias."""

    def __init__(
        self, inputs: int, hidden: int, outputs: int, dropout: float, copies: tuple[int, ...] = ()
    ) -> None:
        super().__init__()
        self.first, self.second = Dense(inputs, hidden, copies), Dense(hidden, hidden, copies)
        self.stretch = nn.Identity() if inputs == outputs else Stretch(inputs, outputs, copies)
        self.last = GatedSkip(hidden, outputs, dropout, copies)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.last(self.second(F.elu(self.first(x))), self.stretch(x))
        return out
