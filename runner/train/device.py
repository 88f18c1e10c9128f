"""Where to train, what its faults look like, and its randomness.

Randomness follows from the seed and the step alone. So a checkpoint needs no random state, which
one kind of device could not take from another, and `nn.Dropout` in a user's model needs no care.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from typing import Any

import torch

from runner.errors import InputError
from runner.hardware import CUDA_CONTEXT_GB, GB
from runner.train.outcome import Card, Probe

_UNCOUNTED_BYTES = 2**27  # left free for what torch's allocator does not see: code and graphs


def best_device() -> torch.device:
    """A CUDA card if torch can use one, then Apple's GPU, then the CPU."""
    # CUDA reads it as it starts. By default the streams of 32 trials would share 8 queues.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    if not torch.cuda.is_available():
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    # Without it, cuDNN's LSTM may not repeat its results. It is read at the first product.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:2")
    # torch calls a card available even if its build has no code for it.
    major, minor = torch.cuda.get_device_capability()
    if not has_kernels(torch.cuda.get_arch_list(), major, minor):
        raise InputError(
            f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name()} "
            f"(compute capability {major}.{minor}). Install a build that has, such as that for "
            "CUDA 12.6 for an older card, or set CUDA_VISIBLE_DEVICES= to train on the CPU."
        )
    return torch.device("cuda")


def has_kernels(built_for: Sequence[str], major: int, minor: int) -> bool:
    """Whether a build of torch runs on a card of this compute capability."""
    # sm_86 runs on 8.6 to 8.9, and compute_86 on any later card too. AMD's builds are trusted.
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built_for))
    return not builds or any(
        (int(big), int(small)) <= (major, minor) and (kind == "compute" or int(big) == major)
        for kind, big, small in builds
    )


@contextmanager
def tensor_cores(enabled: bool = True) -> Iterator[None]:
    """Multiply in TF32 on the cards that can, with those of cuDNN's kernels that repeat exactly.

    Other devices are not affected.
    """
    # torch has an old and a new set of switches. Setting an old one sets the new ones too, but
    # reading it fails once a model's file has set a new one to something else.
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    backends: Any = torch.backends
    switches = (matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    precisions = [switch.fp32_precision for switch in switches]
    old_matmul, old_cudnn, deterministic = "highest", True, cudnn.deterministic  # the defaults
    with suppress(RuntimeError):
        old_matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        old_cudnn = cudnn.allow_tf32
    try:
        matmul.allow_tf32, cudnn.allow_tf32, cudnn.deterministic = enabled, enabled, True
        for switch in switches[2:]:  # or these would follow torch.backends.fp32_precision
            switch.fp32_precision = "tf32" if enabled else "ieee"
        yield
    finally:
        torch.set_float32_matmul_precision(old_matmul)
        cudnn.allow_tf32, cudnn.deterministic = old_cudnn, deterministic
        for switch, precision in zip(switches, precisions, strict=True):
            switch.fp32_precision = precision


def limit_memory(most: float = 1.0) -> None:
    """Hold torch to the card's free memory, and to the share `most` of all its memory.

    Under WSL2 a larger allocation may succeed, spill into the host's memory and crawl.
    """
    free, total = torch.cuda.mem_get_info()
    ours = torch.cuda.memory_reserved() + max(free - _UNCOUNTED_BYTES, 0)
    torch.cuda.set_per_process_memory_fraction(min(ours / total, most))


@contextmanager
def within_free_memory() -> Iterator[None]:
    """`limit_memory` for a while, without raising a limit that is already set."""
    before = torch.cuda.get_per_process_memory_fraction()
    limit_memory(before)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(before)


def name_of(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def card_of(device: torch.device) -> Card | None:
    if device.type != "cuda":
        return None
    properties = torch.cuda.get_device_properties(device)
    return Card(f"GPU-{properties.uuid}", properties.total_memory / 2**30)


def probe_card(device: torch.device) -> Probe | None:
    """The card and its free memory, with no trial measured yet."""
    if (card := card_of(device)) is None:
        return None
    torch.cuda.empty_cache()  # of an earlier search
    free, total = (size / GB for size in torch.cuda.mem_get_info(device))
    return Probe(name_of(device), card, min(total, free + CUDA_CONTEXT_GB), trial_gb=0.0)


def out_of_memory(error: Exception) -> bool:
    # Only CUDA's own allocator has a class for it; the CPU's, cuBLAS and MPS just say so.
    words = ("out of memory", "can't allocate memory", "_ALLOC_FAILED")
    said = isinstance(error, RuntimeError) and any(word in str(error) for word in words)
    return said or isinstance(error, torch.OutOfMemoryError | MemoryError)


def device_lost() -> bool:
    """Whether CUDA refuses all further work, as after an illegal access or a failed assert."""
    if not torch.cuda.is_initialized():
        return False
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


@contextmanager
def private_randomness(device: torch.device) -> Iterator[None]:
    """Leave torch's generators as they were found."""
    if device.type in ("cuda", "mps"):
        fork = torch.random.fork_rng([device], device_type=device.type)
    else:
        fork = torch.random.fork_rng([], device_type="cpu")
    with fork:
        yield


def step_seed(seed: int, step: int) -> int:
    return int.from_bytes(sha256(f"{seed} {step}".encode()).digest()[:7])


def reseed(seed: int, step: int, device: torch.device) -> None:
    """Seed torch's generators for one step of one trial."""
    mixed = step_seed(seed, step)
    torch.default_generator.manual_seed(mixed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(mixed)
    elif device.type == "mps":
        torch.mps.manual_seed(mixed)
