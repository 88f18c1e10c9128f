"""Why a Ray worker died, from Ray's error and from what the worker last printed."""

import re
from contextlib import suppress
from pathlib import Path

from ray._private.worker import global_worker

_LINES, _LONGEST = 8, 300
_RAYS_OWN = re.compile(r":(job_id|actor_name|task_name|task_attempt_\w+):|\s*$")


def last_words(error: str) -> str:
    """The end of Ray's error, and of the worker's log if that is on this machine."""
    lines = [line for line in error.splitlines() if line.strip()][-1:]
    assert global_worker.node is not None
    with suppress(OSError):
        pids = re.findall(r"(?i)\bpid[=:] ?(\d+)", error)[-1:] or ["*"]
        folder = Path(global_worker.node.get_logs_dir_path())
        logs = sorted(folder.glob(f"worker-*-{pids[0]}.err"), key=lambda f: f.stat().st_mtime)
        for text in (file.read_text(errors="replace") for file in reversed(logs)):
            if own := [line for line in text.splitlines() if not _RAYS_OWN.match(line)]:
                lines += ["Its last lines:", *(f"  {line}" for line in own[-_LINES:])]
                break
    return "\n".join(line[:_LONGEST] for line in lines) or "It left no message."
