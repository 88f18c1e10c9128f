"""Refuses a program that could not work on another machine, before any money is spent."""

import os
import shutil
import sys
from pathlib import Path

from runner.errors import InputError
from runner.job import Job
from runner.kinds.program.arguments import named_paths

_SYSTEM = ("/bin", "/dev", "/etc", "/proc", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/cuda")
_TOOLCHAINS = (
    *("cargo", "rustc", "go", "julia", "node", "npm", "java", "mvn", "Rscript", "dotnet"),
    *("cmake", "conda", "poetry", "just", "zig"),
)
_RUSTUP = "curl -sSf https://sh.rustup.rs | sh -s -- -y --profile minimal"
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # how a program for macOS begins


def require_portable(job: Job, root: Path) -> None:
    """`root` is its project's. We cannot know what an image or the user's own host has."""
    model, file = job.model, f"{job.model.name}.yaml"
    tools = [str(each[0]) for each in (model.build, model.command, model.predict) if each]
    for tool in (tool for tool in tools if (root / tool).is_file() and not model.build):
        with (root / tool).open("rb") as program:
            if program.read(4) in _MACH_O and not (model.setup or job.provider.host):
                raise InputError(f"{tool} was built for macOS. Say in {file} how, with build.")
    if job.image or job.provider.host:
        return
    for word in named_paths(model):
        is_ours = word not in ("/", "/tmp") and not any(map(Path(word).is_relative_to, _SYSTEM))
        is_here = word.startswith("/") and os.path.exists(word)  # noqa: PTH110 (it may be long)
        if is_ours and is_here and word not in (model.setup or ""):
            raise InputError(
                f"{file} names {word}, which a rented machine will not have. Name a file from the "
                "project's root, a program by its name alone, and the bars as {bars}."
            )
    for tool in (tool for tool in tools if "/" not in tool and not model.setup):
        found = Path(shutil.which(tool) or "/")
        is_users = found.is_relative_to(Path.home()) and not found.is_relative_to(sys.prefix)
        if tool in _TOOLCHAINS or (is_users and not (tool.startswith("python") or model.packages)):
            line = _RUSTUP if tool in ("cargo", "rustc") else "COMMAND"
            raise InputError(
                f"A rented machine has no {tool}. Name an image= that has it, or install it with "
                f"this line in {file}:\nsetup: {line}"
            )
