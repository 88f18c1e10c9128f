"""ssh straight to a marketplace's machine, for when SkyPilot has yet to reach it or has lost it."""

import subprocess
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from runner.cloud.agent.card import BAD_CARD_EXIT_CODE

_OPTIONS = (
    *("BatchMode=yes", "IdentitiesOnly=yes", "ForwardAgent=no", "ConnectTimeout=10"),
    # Providers do not publish a machine's host key, and they reuse addresses.
    *("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR"),
)
_SSH_FAILED = 255
_COMMAND_SECONDS = 90


@dataclass(frozen=True)
class Probe:
    """What a first login found."""

    reached: bool
    fault: str | None = None  # what ssh said, or what is wrong with the card

    @property
    def denied(self) -> bool:
        return not self.reached and "Permission denied" in (self.fault or "")


@dataclass(frozen=True)
class Login:
    address: tuple[str, int]
    key_file: str

    @property
    def command(self) -> list[str]:
        """The ssh command, which ends with user@host."""
        (host, port), key = self.address, str(Path(self.key_file).expanduser())
        options = (f"-o{option}" for option in _OPTIONS)
        return ["ssh", "-T", "-i", key, "-p", str(port), *options, f"root@{host}"]

    def succeeds(self, command: str) -> bool:
        return self._run(command).returncode == 0

    def probe(self) -> Probe:
        """Log in and try the card. An image without Python leaves that to the job's set-up."""
        done = self._run("python3 -", (files("runner.cloud.agent") / "card.py").read_text())
        if done.returncode == _SSH_FAILED:
            return Probe(False, _last_line(done.stderr))
        is_bad = done.returncode == BAD_CARD_EXIT_CODE
        return Probe(True, _last_line(done.stdout) if is_bad else None)

    def _run(self, command: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        arguments = [*self.command, command]
        try:
            return subprocess.run(
                arguments,
                input=stdin,
                capture_output=True,
                errors="replace",
                timeout=_COMMAND_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(arguments, _SSH_FAILED, "", "it hangs")


def _last_line(output: str) -> str:
    """The last line of a host's output, shortened and without control characters."""
    line = output.strip().rpartition("\n")[2][:200]
    return "".join(filter(str.isprintable, line)).rstrip(".")
