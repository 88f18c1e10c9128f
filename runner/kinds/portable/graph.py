"""Writes an ONNX graph as arithmetic.

Torch's exporter divides whole numbers as floats, which would cost a stamp its last digits. So all
but the network is written here, with operations that both ONNX Runtime and tract have.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 10
_END = 2**31
_UFUNCS = {np.log: "Log", np.exp: "Exp", np.sqrt: "Sqrt", np.abs: "Abs", np.sign: "Sign"} | {
    np.sin: "Sin",
    np.minimum: "Min",
    np.divide: "Div",
}


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._numbers = count()

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int]) -> "Value":
        self._inputs.append(helper.make_tensor_value_info(name, _code(dtype), shape))
        return Value(self, name, np.dtype(dtype))

    def output(self, name: str, value: "Value", shape: Sequence[int]) -> None:
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, _code(value.dtype), shape))

    def constant(self, array: ArrayLike, dtype: DTypeLike = np.int64) -> "Value":
        name = f"constant_{next(self._numbers)}"
        self._constants.append(numpy_helper.from_array(np.asarray(array, dtype), name))
        return Value(self, name, np.dtype(dtype))

    def op(
        self, kind: str, *inputs: "Value", dtype: DTypeLike | None = None, **more: Any
    ) -> "Value":
        """One node. Its type is that of its last input, unless `dtype` is given."""
        name = f"{kind}_{next(self._numbers)}"
        self._nodes.append(helper.make_node(kind, [each.name for each in inputs], [name], **more))
        return Value(self, name, np.dtype(dtype or inputs[-1].dtype))

    def call(self, model: onnx.ModelProto, **inputs: "Value") -> "Value":
        """Inline another ONNX model, which must have one output, in float32."""
        inner = onnx.compose.add_prefix(model, "network/").graph
        for each in inner.input:
            given = inputs[each.name.removeprefix("network/")]
            self._nodes.append(helper.make_node("Identity", [given.name], [each.name]))
        for node in inner.node:
            del node.metadata_props[:]  # they name files of this machine
        self._nodes += inner.node
        self._constants += inner.initializer
        return Value(self, inner.output[0].name, np.dtype(np.float32))

    def model(self, name: str, metadata: dict[str, str]) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="spotswarm"
        )
        helper.set_model_props(model, metadata)
        return model


def _binary(kind: str, gives: type | None = None) -> "Callable[[Value, Value | ArrayLike], Value]":
    return lambda one, other: one.graph.op(kind, one, one.like(other), dtype=gives)


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. A plain number or array beside it takes its type."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    def like(self, other: "Value | ArrayLike") -> "Value":
        return other if isinstance(other, Value) else self.graph.constant(other, self.dtype)

    __add__, __sub__, __mul__ = _binary("Add"), _binary("Sub"), _binary("Mul")
    __truediv__, __matmul__ = _binary("Div"), _binary("MatMul")  # whole numbers stay whole
    __gt__, __lt__, equals = _binary("Greater", bool), _binary("Less", bool), _binary("Equal", bool)
    at_least, at_most = _binary("Max"), _binary("Min")

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> "Value":
        value = self
        for axis, part in reversed(list(enumerate(key if isinstance(key, tuple) else (key,)))):
            if isinstance(part, int):
                value = value.take(self.graph.constant(part), axis)
            elif part != slice(None):
                ends = (part.start or 0, _END if part.stop is None else part.stop, axis)
                bounds = (self.graph.constant([end]) for end in ends)
                value = self.graph.op("Slice", value, *bounds, dtype=self.dtype)
        return value

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any) -> "Value":
        """With the next method, this lets code that is written for arrays build a graph."""
        if ufunc is np.cos:  # older runtimes have no cosine in double precision
            return (self + np.pi / 2).apply("Sin")
        return self.graph.op(_UFUNCS[ufunc], *map(self.like, inputs))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> "Value":
        if function is np.where:
            return Value.where(args[1], args[0], args[2])
        return {np.concatenate: join}[function](args[0], 0)

    def apply(self, kind: str, **more: Any) -> "Value":
        return self.graph.op(kind, self, **more)

    def to(self, dtype: DTypeLike) -> "Value":
        return self.graph.op("Cast", self, dtype=dtype, to=_code(dtype))

    def take(self, indices: "Value", axis: int = 0) -> "Value":
        return self.graph.op("Gather", self, indices, dtype=self.dtype, axis=axis)

    def reshape(self, *shape: int) -> "Value":
        return self.graph.op("Reshape", self, self.graph.constant(shape), dtype=self.dtype)

    def new_axis(self, axis: int) -> "Value":
        return self.graph.op("Unsqueeze", self, self.graph.constant([axis]), dtype=self.dtype)

    def modulo(self, divisor: int) -> "Value":
        """The remainder, for integers that are not negative."""
        return self - self / divisor * divisor

    def where(self, condition: "Value", otherwise: "Value | float") -> "Value":
        """This value where the condition holds, and `otherwise` elsewhere."""
        return self.graph.op("Where", condition, self, self.like(otherwise))


def join(values: Sequence[Value], axis: int) -> Value:
    return values[0].graph.op("Concat", *values, axis=axis)


def stack(values: Sequence[Value], axis: int) -> Value:
    return join([value.new_axis(axis) for value in values], axis)


def _code(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
