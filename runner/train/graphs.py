"""The graph engine: a step and a validation that are captured once and then replayed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from runner.train.cuda_graph import CudaGraph
from runner.train.device import reseed, step_seed, tensor_cores
from runner.train.learner import Scalars
from runner.train.python_state import PythonState
from runner.train.snapshots import Snapshots
from runner.train.step import Step, validation_number
from runner.train.tape import CaptureError, Tape

_FIRST_COMPARED = 2  # steps of an own model, before it trains
_TABLE_STEPS = 256  # CUDA takes so small a copy without waiting for the stream
# On a GPU, sums in another order can tip one of an agent's thousands of choices. The first figure
# is a share of what the compared steps changed; the second allows for rounding.
_TOLERANCE, _ROUNDING = 2e-2, 1e-6


class GraphedStep:
    """Takes the place of `step`, whose state it leaves as it found it.

    It raises CaptureError if replays would not equal eager steps. The learner may then have
    changed, and nothing but `close` may follow.
    """

    def __init__(self, step: Step, first: int, trusted: bool = False) -> None:
        """`first` is the next step's number. A `trusted` model is known to repeat its operations,
        so it starts without the checks for that."""
        self._step, self._trusted = step, trusted
        self._graph: CudaGraph | Tape | None = None
        self._validation: CudaGraph | None = None
        self._finish_validation: Callable[[], float] | None = None
        # Each replay takes its scalars from the next row of a table on the device. Double precision
        # gives the very results of Python's numbers. Apple's GPUs lack it.
        dtype = torch.float32 if step.device.type == "mps" else torch.float64
        shape = (_TABLE_STEPS, len(Scalars._fields))
        self._table = torch.empty(shape, dtype=dtype, device=step.device)
        self._row = torch.zeros(1, dtype=torch.int64, device=step.device)
        self._loaded = range(0)  # the steps in the table
        self._next: int | None = None  # the step whose row is next
        try:
            self._capture(first)
            if not trusted:
                self.verify(self.compare(range(first, first + _FIRST_COMPARED)))
        except BaseException:
            self.close()
            raise

    def take(self, number: int) -> None:
        """Queue step `number`."""
        assert self._graph is not None
        self._seek(number)
        if isinstance(self._graph, CudaGraph):
            self._graph.replay(step_seed(self._step.seed, number))
        else:
            reseed(self._step.seed, number, self._step.device)
            self._graph.replay()
        self._next = number + 1

    def compare(self, numbers: range) -> Snapshots:
        """Queue these steps twice, eagerly and as replays, and undo them. For `verify`."""
        step = self._step
        states = Snapshots(step.state(), step.device, count=3)
        graph = self._graph
        memory = graph.lending_memory() if isinstance(graph, CudaGraph) else nullcontext()
        with memory, tensor_cores():
            for number in numbers:
                step.take(number)
        if not states.fits(state := step.state()):
            raise CaptureError(f"its figures or tensors had changed by step {numbers.stop}")
        states.save(1, state)
        states.restore(0, state)
        for number in numbers:
            self.take(number)
        states.save(2, state)
        states.restore(0, state)
        return states

    def verify(self, compared: Snapshots) -> dict[str, Tensor]:
        """Raise unless replays and eager steps agreed. Returns the starting state, on the CPU."""
        start, expected, replayed = compared.to_cpu()
        if not _agree(start, expected, replayed, exactly=self._step.device.type == "cpu"):
            raise CaptureError("its replays differed from eager steps")
        return start

    def start_validation(self, steps: int) -> Callable[[], float]:
        """As `Step.start_validation`. The first call captures it, if that is possible."""
        if self._finish_validation is None and isinstance(self._graph, CudaGraph):
            self._capture_validation(beside=self._graph)
        if self._validation is None or self._finish_validation is None:
            return self._step.start_validation(steps)
        self._validation.replay(step_seed(self._step.seed, validation_number(steps)))
        return self._finish_validation

    def close(self) -> None:
        for graph in (self._validation, self._graph):
            if isinstance(graph, CudaGraph):
                graph.close()
        self._graph = self._validation = None

    def _seek(self, number: int) -> None:
        """Make step `number`'s row the next."""
        if number not in self._loaded:
            self._loaded, self._next = range(number, number + _TABLE_STEPS), None
            rows = [self._step.scalars(each) for each in self._loaded]
            table = torch.tensor(rows, dtype=self._table.dtype)
            self._table.copy_(table, non_blocking=self._table.is_cuda)
        if number != self._next:
            self._row.fill_(number - self._loaded.start)

    def _run(self) -> None:
        number, *others = self._table.index_select(0, self._row)[0]
        self._row += 1
        self._step.run(Scalars(number.long(), *others))

    def _capture(self, first: int) -> None:
        step, on_cuda = self._step, self._step.device.type == "cuda"
        _refuse_rnn_dropout(step.learner.parts())
        start = Snapshots(step.state(), step.device)
        self._seek(first)
        with tensor_cores():
            if self._trusted:
                self._run()  # so that nothing is loaded or set up during the capture
                self._graph = CudaGraph(self._run) if on_cuda else Tape(self._run)
            else:
                tape = _record_checked(self._run, step.learner.parts())
                self._graph = CudaGraph(self._run) if on_cuda else tape
        start.restore(0, step.state())

    def _capture_validation(self, beside: CudaGraph) -> None:
        learner = self._step.learner

        def validate() -> None:
            self._finish_validation = learner.start_validation()

        with tensor_cores(enabled=False):
            if self._trusted:
                validate()
            else:
                try:
                    _record_checked(validate, learner.parts())
                except CaptureError:
                    return  # only the validation has to be eager
            self._validation = CudaGraph(validate, beside)


def _record_checked(work: Callable[[], object], parts: Iterable[object]) -> Tape:
    """Run `work` three times, and refuse it unless one recording can stand for every run."""
    parts = list(parts)
    python = PythonState(parts)
    work()  # the first may set things up
    python.look()
    versions = _unsaved_versions(parts)
    tape = Tape(work)
    python.look()
    tape.require_same(Tape(work))
    python.look()
    if python.changed:
        raise CaptureError(f"it changes the Python number {python.changed[0]} as it trains")
    # A comparison takes extra steps, and can undo them only in tensors that a checkpoint holds.
    for key, version in _unsaved_versions(parts).items():
        if version > versions.get(key, version):
            raise CaptureError(f"it changes the tensor {key[1]}, which is no persistent buffer")
    return tape


def _unsaved_versions(parts: Iterable[object]) -> dict[tuple[int, str], int]:
    """How often each module's tensors outside its `state_dict` have been changed in place."""
    versions = {}
    for part in parts:
        if isinstance(part, nn.Module) and part.training:  # the average copies every buffer
            buffers = {name: part._buffers[name] for name in part._non_persistent_buffers_set}
            for name, value in (vars(part) | buffers).items():
                if isinstance(value, Tensor) and not value.is_inference():
                    versions[id(part), name] = value._version
    return versions


def _refuse_rnn_dropout(parts: Iterable[object]) -> None:
    """Refuse cuDNN's dropout: it has one state for the card, and any new seed frees that."""
    for part in parts:
        if isinstance(part, nn.RNNBase) and part.dropout and part.training:
            raise CaptureError(
                f"its {type(part).__name__} has dropout={part.dropout:g}, whose random state cuDNN "
                "shares between trials (use single layers with nn.Dropout between them)"
            )


def _agree(
    start: Mapping[str, Tensor],
    expected: Mapping[str, Tensor],
    replayed: Mapping[str, Tensor],
    exactly: bool,
) -> bool:
    """Whether replays gave the state that eager steps did, exactly or within the tolerance."""
    # A network's weights are compared together, since Adam magnifies a gradient that is noise.
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for name in expected:
        weights = name.startswith(("learner/network/", "learner/average/"))
        groups[name.split("/")[1] if weights else "sums" if "sums/" in name else name].append(name)
    for names in groups.values():
        before, wanted, got = (
            torch.cat([state[name].flatten() for name in names]).float().nan_to_num(0, 0, 0)
            for state in (start, expected, replayed)
        )
        if got.equal(wanted):
            continue
        allowed = _TOLERANCE * (wanted - before).norm() + _ROUNDING * wanted.norm()
        if exactly or (got - wanted).norm() > allowed:
            return False
    return True
