"""A small fully connected network, with its gradient written out.

An agent makes thousands of tiny updates, and autograd's bookkeeping costs more than their sums.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

Layers = list[tuple[Tensor, Tensor]]  # (outputs, inputs) and (outputs, 1) for each
_MINUS_ONE = torch.tensor(-1.0, device="cpu")  # any device takes it, and faster than a number


class Perceptron(nn.Module):
    """An MLP on inputs of shape (features, batch), which makes sums over a few actions fast."""

    def __init__(self, sizes: Sequence[int], *, tanh: bool, last_gain: float) -> None:
        super().__init__()
        self.tanh, self._shapes = tanh, [(outputs, inputs) for inputs, outputs in pairwise(sizes)]
        weights = torch.zeros(sum(outputs * (inputs + 1) for outputs, inputs in self._shapes))
        for number, (matrix, _) in enumerate(self.layers(weights), 1):
            nn.init.orthogonal_(matrix, last_gain if number == len(self._shapes) else 2**0.5)
        self.weights = nn.Parameter(weights)  # in one piece, so an update is one operation

    def layers(self, flat: Tensor) -> Layers:
        """Views of weights, or of gradients, that are laid out like ours."""
        shapes = [shape for matrix in self._shapes for shape in (matrix, (matrix[0], 1))]
        pieces = flat.split([rows * columns for rows, columns in shapes])
        views = [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]
        return list(zip(views[::2], views[1::2], strict=True))

    def forward(self, columns: Tensor, weights: Tensor | None = None) -> Tensor:
        layers = self.layers(self.weights if weights is None else weights)
        return _activations(layers, columns, self.tanh)[-1]


class Backprop:
    """A perceptron's passes without autograd. It must be on its device, with its optimiser."""

    def __init__(self, network: Perceptron) -> None:
        assert network.weights.grad is not None
        self._layers, self._tanh = network.layers(network.weights.detach()), network.tanh
        self._gradients = network.layers(network.weights.grad)
        self._inputs: list[Tensor] = []

    def forward(self, columns: Tensor) -> Tensor:
        *self._inputs, output = _activations(self._layers, columns, self._tanh)
        return output

    def backward(self, slope: Tensor) -> None:
        """Set the gradient, given the loss's `slope` in the outputs of the last `forward`."""
        for number in reversed(range(len(self._layers))):
            (matrix, bias), inputs = self._gradients[number], self._inputs[number]
            torch.mm(slope, inputs.t(), out=matrix)
            torch.sum(slope, 1, keepdim=True, out=bias)
            if number:
                slope = torch.mm(self._layers[number][0].t(), slope)
                if self._tanh:
                    slope = torch.ops.aten.tanh_backward.default(slope, inputs)
                else:
                    slope = torch.ops.aten.threshold_backward.default(slope, inputs, 0)


def _activations(layers: Layers, columns: Tensor, tanh: bool) -> list[Tensor]:
    """Each layer's input, and then the output."""
    seen = [columns]
    for matrix, bias in layers[:-1]:
        if tanh:  # as 2 * sigmoid(2x) - 1, which a CPU computes in a third of the time
            doubled = torch.addmm(bias, matrix, seen[-1], beta=2, alpha=2)
            seen.append(torch.add(_MINUS_ONE, doubled.sigmoid_(), alpha=2))
        else:
            seen.append(torch.addmm(bias, matrix, seen[-1]).relu_())
    matrix, bias = layers[-1]
    return [*seen, torch.addmm(bias, matrix, seen[-1])]
