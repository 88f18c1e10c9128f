"""On a rented machine: tries its card, before minutes are spent on installing.

Our driver also sends this file over ssh as a script, so it uses only the standard library of any
Python 3.
"""

import ctypes
import subprocess
import sys

BAD_CARD_EXIT_CODE = 78
_OLDEST_DRIVER = 525  # for CUDA 12; below it, uv would settle for torch's CPU build


class CardError(Exception):
    """The driver lists no card, or one that CUDA cannot use."""


class NoCardError(CardError):
    """It lists none."""


def compute_capability() -> float:
    """The first card's compute capability. Raises unless CUDA can open every card."""
    query = ("nvidia-smi", "--query-gpu=compute_cap,driver_version", "--format=csv,noheader")
    try:
        first = subprocess.check_output(query, timeout=60).decode().splitlines()[0]
        listed, driver = first.split(", ")
        capability, version = float(listed), int(driver.partition(".")[0])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        raise NoCardError(str(error)) from None
    if version < _OLDEST_DRIVER:
        raise CardError(f"its driver, {driver}, is older than {_OLDEST_DRIVER}")
    _open_cards()
    return capability


def _open_cards() -> None:
    """Make a CUDA context on each card. On some hosts that fails although nvidia-smi works."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise CardError(str(error)) from None

    def call(name: str, *arguments: object) -> None:
        code = getattr(cuda, name)(*arguments)
        if code:
            raise CardError(f"{name} failed with CUDA error {code}")

    count, device, context = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGetCount", ctypes.byref(count))
    for index in range(count.value):
        call("cuDeviceGet", ctypes.byref(device), index)
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        call("cuDevicePrimaryCtxRelease", device)


if __name__ == "__main__":
    try:
        compute_capability()
    except NoCardError:
        pass  # set-up knows whether the job may do without one
    except CardError as fault:
        sys.stdout.write(f"{fault}\n")
        sys.exit(BAD_CARD_EXIT_CODE)
