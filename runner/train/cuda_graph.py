"""A trial's work as a CUDA graph that can be replayed beside other trials' graphs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

_PLENTY_BYTES = 8 * 2**30  # free on a card, with which memory does not limit the number of trials


class CudaGraph:
    """Captured and replayed on the current stream, which must be this trial's alone: graphs of
    one stream share cuBLAS's workspace. It has a generator of its own."""

    def __init__(self, work: Callable[[], object], beside: "CudaGraph | None" = None) -> None:
        """Capture `work`, which must have run on this stream before. Nothing is computed.

        It shares the memory pool of the graph `beside` it, so it must leave its results in
        tensors from before the capture.
        """
        self._index = torch.cuda.current_device()
        self._graph = torch.cuda.CUDAGraph()
        self._generator = torch.Generator(f"cuda:{self._index}")
        self._pool: torch.cuda._POOL_HANDLE = (
            beside._pool if beside else torch.cuda.graph_pool_handle()
        )
        # A pool cannot take over what the warm-up left in the cache. But emptying the cache waits
        # for the work of every trial, so a second graph does it only where memory is short.
        plenty = max(_PLENTY_BYTES, 2 * torch.cuda.memory_reserved())
        if beside is None or torch.cuda.mem_get_info()[0] < plenty:
            torch.cuda.empty_cache()
        # A capture binds the default generator's state, whose seed all graphs would then share.
        default = torch.cuda.default_generators[self._index]
        shared = default.graphsafe_get_state()
        default.graphsafe_set_state(self._generator)
        try:
            self._graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                work()
            finally:
                self._graph.capture_end()
        except BaseException:
            # After a failed capture, torch may go on sending allocations to its pool.
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(self._index, self._pool)
            self.close()
            raise
        finally:
            default.graphsafe_set_state(shared)

    def replay(self, seed: int) -> None:
        """Queue the work, with the random numbers that it would draw eagerly after this seed."""
        self._generator.manual_seed(seed)
        self._graph.replay()

    @contextmanager
    def lending_memory(self) -> Iterator[None]:
        """Let eager work on this stream use the graph's pool, so that it needs no memory of its
        own. The next replay may overwrite any tensor that is made meanwhile."""
        torch._C._cuda_beginAllocateCurrentStreamToPool(self._index, self._pool)
        try:
            yield
        finally:
            torch._C._cuda_endAllocateToPool(self._index, self._pool)
            torch._C._cuda_releasePool(self._index, self._pool)

    def close(self) -> None:
        """Free the graph, before its stream goes to another trial. This also frees the stream's
        workspace, so none of the stream's graphs may be replayed afterwards."""
        self._graph.reset()
