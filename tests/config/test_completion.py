import os
import pty
import select
import subprocess
import sys
from pathlib import Path

import pytest

from runner.config.completion import candidates
from tests.drive import TOY, need, spotswarm, wait_for

SHELLS = {
    "bash": (["--norc", "--noprofile"], 'eval "$(spotswarm -sc install=bash)"'),
    "zsh": (["--no-rcs"], 'eval "$(spotswarm -sc install=zsh)"'),
    "fish": (["--no-config"], "spotswarm -sc install=fish | source"),
}
# The console script answers the shell's questions. Any other call shows what the line became.
PROGRAM = """#!/bin/sh
[ "$1" = -sc ] && exec "{script}" "$@"
printf '%s\\n' "$@" >arguments.new && mv arguments.new arguments
"""


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("gpu=rtx", "gpu=rtx3090 gpu=rtx4090 gpu=rtx5090"),
        ("-m model=tft,d", "model=tft,dqn"),
        ("mod", "model. model= models"),
        ("seed=1 mod", "model. model="),
        ("model.s", "model.score= model.setup= model.source= model.space."),
        ("train.ep", "train.epochs="),
        ("model=TFT gpu=RTX-4090 model.params.h", "model.params.heads= model.params.hidden="),
        ("output=", "output=events output=json output=text"),
        ("approve=t", "approve=true"),
        ("dataset.date_order=d", "dataset.date_order=dmy"),
        (f"--config-dir {TOY[1]} model=to", "model=toy"),
        ("--c", "--cfg --config-dir"),
        ("--cfg ", "job"),
        ("--config-dir ", ""),
        ("dataset.path=b", ""),
        ("dataset.path='my b", ""),
        ("hyd", ""),
    ],
)
def test_the_candidates_for_a_word(line, words):
    assert candidates(f"spotswarm {line}", ["--cfg", "--config-dir", "--help"]) == words.split()


def test_an_unknown_shell_is_told_the_known_ones():
    answer = spotswarm("-sc", "install=tcsh")
    assert answer.code == 2 and all(shell in answer.err for shell in SHELLS)


@pytest.mark.parametrize("shell", SHELLS)
def test_the_tab_key_completes_in_a_real_shell(folder, shell):
    (folder / "my bars.csv").touch()
    program = folder / "bin/spotswarm"
    program.parent.mkdir()
    program.write_text(PROGRAM.format(script=Path(sys.executable).with_name("spotswarm")))
    program.chmod(0o755)
    options, install = SHELLS[shell]
    environment = {"HOME": str(folder), "PATH": f"{program.parent}:{os.defpath}", "TERM": "dumb"}
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    process = subprocess.Popen(
        [need("setsid"), "--ctty", need(shell), *options, "-i"], env=environment, **streams
    )

    def made(name):
        while select.select([keyboard], [], [], 0)[0]:
            print(os.read(keyboard, 4096).decode(errors="replace"), end="")
        return (folder / name).exists()

    try:
        os.write(keyboard, f"{install}; touch ready\n".encode())
        wait_for(lambda: made("ready"), 120)
        os.write(keyboard, b"spotswarm gpu=rtx4\ttrain.ep\t3 dataset.path=my\t\n")
        wait_for(lambda: made("arguments"), 120)
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(terminal)
    typed = (folder / "arguments").read_text().splitlines()
    assert typed == ["gpu=rtx4090", "train.epochs=3", "dataset.path=my bars.csv"]
