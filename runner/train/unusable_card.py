"""Why torch cannot use a card that NVIDIA's driver lists, and what to do about it."""

import logging
import os

import torch

from runner import hardware
from runner.errors import InputError
from runner.hardware import NvidiaCard
from runner.train.device import best_device

# PyTorch's builds, the newest first: the oldest driver for each, and the compute capabilities
# that it has kernels for, from and below. The script `just` has the same limits.
_BUILDS = {"cu130": (580, (7, 5), (99, 0)), "cu126": (525, (5, 0), (10, 0))}
_OLDEST_DRIVER = {"12": 525, "13": 580}  # by CUDA's major version
log = logging.getLogger(__name__)


def check_card() -> None:
    """Warn if training will leave a card unused. Refuse a card on which it would crash."""
    if fault := why_unusable():
        if torch.cuda.is_available():
            raise InputError(f"{fault} To train on the CPU, set CUDA_VISIBLE_DEVICES to nothing.")
        log.warning(f"{fault} Until then, networks train on the CPU.")


def is_hidden() -> bool:
    """Whether the user, or a batch system, has hidden all cards on purpose."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "all").strip()
    return visible in ("", "NoDevFiles") or visible.startswith("-")  # Slurm says NoDevFiles


def why_unusable() -> str | None:
    """The cause and the fix. None if torch can use a card, or if there is none for it to use."""
    try:
        if best_device().type == "cuda" or is_hidden():
            return None
    except InputError:  # this build has no kernels for the card
        major, minor = torch.cuda.get_device_capability()
        driver = card.driver if (card := hardware.nvidia_card()) else _oldest_driver()
        card = NvidiaCard(torch.cuda.get_device_name(), (major, minor), driver)
        cause = f"it has no kernels for compute capability {major}.{minor}. {_fix(card)}"
    else:
        if hardware.driver_awaits_restart():
            return "NVIDIA's driver has been updated, but the old one is still loaded. Reboot."
        if (card := hardware.nvidia_card()) is None:
            return None
        cause = _why_unavailable(card)
    return f"torch {torch.__version__} cannot use the {card.name}: {cause}"


def _why_unavailable(card: NvidiaCard) -> str:
    if (cuda := torch.version.cuda) is None:
        return f"it is built without CUDA. {_fix(card)}"
    if card.driver < (oldest := _oldest_driver()):
        return f"its CUDA {cuda} needs driver {oldest}, and this is {card.driver}. {_fix(card)}"
    said = "no reason given"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        said = str(error).partition("\n")[0]
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return f"CUDA did not start ({said}). Check CUDA_VISIBLE_DEVICES={visible}, or reboot."
    return f"CUDA did not start ({said}). Reboot, and if that does not help, reinstall the driver."


def _oldest_driver() -> int:
    """The oldest driver on which the installed torch starts."""
    return _OLDEST_DRIVER.get(str(torch.version.cuda).partition(".")[0], 0)


def _fix(card: NvidiaCard) -> str:
    drivers = {b: d for b, (d, low, high) in _BUILDS.items() if low <= card.capability < high}
    if not drivers:
        return "No build of this torch supports so old a card."
    runnable = [build for build, oldest in drivers.items() if card.driver >= oldest]
    build = next(iter(runnable or drivers))
    update = "" if runnable else f"Update NVIDIA's driver to {drivers[build]} or later. "
    version = torch.__version__.partition("+")[0]
    return (
        f"{update}In a clone, ./just setup installs the right build. Elsewhere, run `pip install "
        f"torch=={version}+{build} --extra-index-url https://download.pytorch.org/whl/{build}`."
    )
