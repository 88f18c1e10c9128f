"""The graph engine: a step that is captured once, checked against eager steps, and replayed."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from runner.train.cuda_graph import CudaGraph
from runner.train.device import reseed, step_seed
from runner.train.state import Scalars
from runner.train.step import Step
from runner.train.tape import CaptureError, Tape

_CHECKED_STEPS = 3
# On a GPU, sums in another order can tip one of an agent's thousands of choices. The first figure
# is a share of what the checked steps changed; the second allows for rounding.
_TOLERANCE, _ROUNDING = 2e-2, 1e-6


class GraphedStep:
    """Takes the place of `step`, whose state it leaves as it found it.

    Raises CaptureError if replays would not equal eager steps. The learner may then have changed.
    """

    def __init__(self, step: Step, first: int, trusted: bool = False) -> None:
        """`first` is the next step's number. A `trusted` model's steps are known to repeat their
        operations, which saves recording them where a CUDA graph is made."""
        self._step = step
        self._graph: CudaGraph | Tape | None = None
        self._table, self._table_from = torch.empty(0), 0
        # Double precision gives the very results of Python's numbers. Apple's GPUs lack it.
        dtype = torch.float32 if step.device.type == "mps" else torch.float64
        self._row = torch.zeros(len(Scalars._fields), dtype=dtype, device=step.device)
        try:
            self._capture(range(first, first + _CHECKED_STEPS), trusted)
        except BaseException:
            self.close()
            raise

    def load(self, numbers: range) -> None:
        """Send the device these steps' scalars. That waits for the work already queued."""
        rows = [self._step.scalars(number) for number in numbers]
        self._table = torch.tensor(rows, dtype=self._row.dtype, device=self._row.device)
        self._table_from = numbers.start

    def take(self, number: int) -> None:
        """Queue step `number`, which must be among those loaded."""
        assert self._graph is not None
        self._row.copy_(self._table[number - self._table_from])
        if isinstance(self._graph, CudaGraph):
            self._graph.replay(step_seed(self._step.seed, number))
        else:
            reseed(self._step.seed, number, self._step.device)
            self._graph.replay()

    def close(self) -> None:
        if isinstance(self._graph, CudaGraph):
            self._graph.close()
        self._graph = None

    def _run(self) -> None:
        number, *others = self._row
        self._step.run(Scalars(number.long(), *others))

    def _capture(self, numbers: range, trusted: bool) -> None:
        step, on_cuda = self._step, self._step.device.type == "cuda"
        start, attributes = _cloned(step.state()), _python_numbers(step)

        def rehearse(take: Callable[[int], None]) -> dict[str, Tensor]:
            _restore(step, start)
            for number in numbers:
                take(number)
            return _cloned(step.state())

        expected = rehearse(step.take)
        if changed := {name for name, _ in attributes ^ _python_numbers(step)}:
            raise CaptureError(f"it changes the Python number {min(changed)} at each step")
        self.load(numbers)
        self._row.copy_(self._table[0])
        if not (trusted and on_cuda):
            Tape(self._run)  # the first may set things up
            self._graph = Tape(self._run)
            self._graph.require_same(Tape(self._run))
        if on_cuda:
            self._run()  # so that nothing is loaded or set up during the capture
            self._graph = CudaGraph(self._run)
        replayed = rehearse(self.take)
        _restore(step, start)
        if not _agree(start, expected, replayed, exactly=step.device.type == "cpu"):
            raise CaptureError("its first replays differed from eager steps")


def _cloned(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.detach().clone() for name, tensor in state.items()}


def _restore(step: Step, state: Mapping[str, Tensor]) -> None:
    for name, tensor in step.state().items():
        if name in state:
            tensor.detach().copy_(state[name])
        else:  # a sum, which the first step made
            tensor.zero_()


def _python_numbers(step: Step) -> set[tuple[str, str]]:
    """A counter among a model's attributes may decide a branch long after the checked steps."""
    return {
        (f"{type(part).__name__}.{name}", repr(value))
        for part in step.learner.parts()
        for name, value in getattr(part, "__dict__", {}).items()
        if isinstance(value, int | float)
    }


def _agree(
    start: Mapping[str, Tensor],
    expected: Mapping[str, Tensor],
    replayed: Mapping[str, Tensor],
    exactly: bool,
) -> bool:
    """A network's weights are judged together, since Adam magnifies a gradient that is noise."""
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for name in expected:
        weights = name.startswith(("learner/network/", "learner/average/"))
        groups[name.split("/")[1] if weights else "sums" if "sums/" in name else name].append(name)
    for names in groups.values():
        before, wanted, got = (
            torch.cat([state.get(n, torch.zeros_like(expected[n])).flatten() for n in names])
            .float()
            .nan_to_num(0, 0, 0)
            for state in (start, expected, replayed)
        )
        allowed = _TOLERANCE * (wanted - before).norm() + _ROUNDING * wanted.norm()
        if not (got.equal(wanted) if exactly else (got - wanted).norm() <= allowed):
            return False
    return True
