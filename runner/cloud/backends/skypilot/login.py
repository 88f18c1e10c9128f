"""ssh straight to a marketplace's machine, for when SkyPilot has yet to reach it or has lost it."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

_OPTIONS = (
    *("BatchMode=yes", "IdentitiesOnly=yes", "ForwardAgent=no", "ConnectTimeout=10"),
    # Providers do not publish a machine's host key, and they reuse addresses.
    *("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR"),
)
SSH_FAILED = 255
_COMMAND_SECONDS = 90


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

    def run(self, command: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        ssh, seconds = [*self.command, command], _COMMAND_SECONDS
        try:
            return subprocess.run(
                ssh, input=stdin, capture_output=True, errors="replace", timeout=seconds
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(ssh, SSH_FAILED, "", "it hangs")
