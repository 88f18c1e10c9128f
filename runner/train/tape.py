"""One step's tensor operations, recorded so that they can be replayed without its Python code.

A replay freezes what a CUDA graph freezes: every Python number, every branch, and the address of
every tensor from outside the step. So a tape shows on any device whether a step can be captured,
and stands in for the graph where there is no CUDA.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

_aten = torch.ops.aten
_INDEXING = (_aten.index, _aten.index_put, _aten.index_put_)
_READING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_EXPORTS = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.cpu)


class CaptureError(Exception):
    """A step cannot be replayed. The text says why, as a clause for the user."""


@dataclass(frozen=True)
class _Result:
    """Stands for a tensor that an earlier operation of the same step made."""

    slot: int


@dataclass(frozen=True)
class _Call:
    op: OpOverload
    args: Sequence[Any]
    keywords: Sequence[tuple[str, Any]]
    slots: Sequence[int | None]  # for each of its results; None for one that is not a new tensor
    grad_enabled: bool  # oneDNN's LSTM keeps its workspace only then

    @cached_property
    def inputs(self) -> list[Any]:
        return tree_leaves((self.args, self.keywords))


class Tape:
    def __init__(self, step: Callable[[], object]) -> None:
        """Run `step` once, and record it."""
        with _NoExports(), _Recorder() as recorder:
            step()
        self._calls: list[_Call] = recorder.calls
        last_use = {slot: n for n, call in enumerate(self._calls) for slot in _slots_of(call)}
        self._dead_after: list[list[int]] = [[] for _ in self._calls]
        for slot, number in last_use.items():
            self._dead_after[number].append(slot)

    def replay(self) -> None:
        live: dict[int, Tensor] = {}

        def look_up(value: Any) -> Any:
            return live[value.slot] if isinstance(value, _Result) else value

        # The backward pass is on the tape, so autograd has nothing to do.
        with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView():
            for call, dead in zip(self._calls, self._dead_after, strict=True):
                torch.set_grad_enabled(call.grad_enabled)
                result = call.op(*_map(look_up, call.args), **dict(_map(look_up, call.keywords)))
                for slot, tensor in zip(call.slots, tree_leaves(result), strict=True):
                    if slot is not None:
                        live[slot] = tensor
                for slot in dead:
                    del live[slot]

    def require_same(self, other: "Tape") -> None:
        """Refuse two steps of which one could not be replayed in place of the other."""
        if [call.op for call in self._calls] != [call.op for call in other._calls]:
            raise CaptureError("its steps do not all run the same operations")
        for ours, theirs in zip(self._calls, other._calls, strict=True):
            a, b = ours.inputs, theirs.inputs
            if len(a) != len(b) or not all(map(_same, a, b)):
                raise CaptureError(
                    f"it gives {ours.op.overloadpacket.__name__} another Python number or another "
                    "tensor at each step"
                )


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[_Call] = []
        self._made = WeakTensorKeyDictionary()  # weak, so that recording takes no more memory
        self._count = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler at the first operation, which takes seconds

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if _reads(op, args):
            raise CaptureError(f"it reads a tensor's value ({op.overloadpacket.__name__})")
        kwargs = kwargs or {}
        if _uploads(op, args, kwargs):
            raise CaptureError("it copies a tensor from the CPU to the device")
        if op is _aten.lift_fresh.default:  # what torch.tensor(...) comes to
            if args[0].ndim or not args[0].is_cpu:
                raise CaptureError("it copies Python or NumPy data to the device")
            op, kwargs = _aten.scalar_tensor.default, {"dtype": args[0].dtype}
            args = [args[0].item()]
        named = _map(self._name, args), _map(self._name, list(kwargs.items()))
        result = op(*args, **kwargs)
        written = (args[0] if args else None, *kwargs.values())
        slots = [self._slot(each, written) for each in tree_leaves(result)]
        self.calls.append(_Call(op, *named, slots, torch.is_grad_enabled()))
        return result

    def _name(self, value: Any) -> Any:
        return self._made.get(value, value) if isinstance(value, Tensor) else value

    def _slot(self, result: Any, inputs: Sequence[Any]) -> int | None:
        if not isinstance(result, Tensor) or any(result is each for each in inputs):
            return None
        self._count += 1
        self._made[result] = _Result(self._count)
        return self._count


class _NoExports(TorchFunctionMode):
    """Refuses reads such as `tolist`. On a CPU they dispatch nothing for the recorder to see."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in _EXPORTS:
            raise CaptureError(f"it reads a tensor's value ({func.__name__})")
        return func(*args, **kwargs or {})


def _reads(op: Any, args: Sequence[Any]) -> bool:
    """Whether the host needs values from the device, for a number, a branch or a shape."""
    if op.overloadpacket in _INDEXING:
        masked = any(index is not None and index.dtype == torch.bool for index in args[1])
        return masked and (op.overloadpacket is _aten.index or args[2].numel() > 1)
    return op.overloadpacket is _aten.is_nonzero or not _READING_TAGS.isdisjoint(op.tags)


def _uploads(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if op is _aten._to_copy.default:
        return bool(args[0].is_cpu and (kwargs.get("device") or args[0].device).type != "cpu")
    return op is _aten.copy_.default and bool(args[1].is_cpu and not args[0].is_cpu)


def _map(function: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
    return [_map(function, v) if isinstance(v, list | tuple) else function(v) for v in values]


def _slots_of(call: _Call) -> list[int]:
    used = [value.slot for value in call.inputs if isinstance(value, _Result)]
    return used + [slot for slot in call.slots if slot is not None]


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return (a.data_ptr(), a.shape, a.stride()) == (b.data_ptr(), b.shape, b.stride())
    return type(a) is type(b) and bool(a == b)
