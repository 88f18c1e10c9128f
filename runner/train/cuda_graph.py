"""One step as a CUDA graph that can be replayed beside other trials' graphs."""

from collections.abc import Callable
from contextlib import suppress

import torch


class CudaGraph:
    """Captured and replayed on the current stream, which must be this trial's alone: graphs of
    one stream share cuBLAS's workspace. It has a memory pool and a generator of its own."""

    def __init__(self, step: Callable[[], object]) -> None:
        """Capture `step`, which must have run on this stream before. Nothing is computed."""
        index = torch.cuda.current_device()
        self._graph, self._generator = torch.cuda.CUDAGraph(), torch.Generator(f"cuda:{index}")
        default, pool = torch.cuda.default_generators[index], torch.cuda.graph_pool_handle()
        torch.cuda.empty_cache()  # the pool cannot take over what the warm-up left in the cache
        # A capture binds the default generator's state, whose seed all graphs would then share.
        shared = default.graphsafe_get_state()
        default.graphsafe_set_state(self._generator)
        try:
            self._graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                step()
            finally:
                self._graph.capture_end()
        except BaseException:
            # After a failed capture, torch may go on sending allocations to its pool.
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(index, pool)
            self.close()
            raise
        finally:
            default.graphsafe_set_state(shared)

    def replay(self, seed: int) -> None:
        """Queue the step, with the random numbers that an eager one draws after this seed."""
        self._generator.manual_seed(seed)
        self._graph.replay()

    def close(self) -> None:
        """Call it before the stream goes to another trial, for it frees the stream's workspace."""
        self._graph.reset()
