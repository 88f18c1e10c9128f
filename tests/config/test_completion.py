import io
import os
import pty
import select
import subprocess
import sys
from pathlib import Path

import pytest

from runner.config.completion import Finder
from runner.config.usage import option_parser
from tests.drive import ROOT, TOY, need, spotswarm, wait_for

SHELLS = {
    "bash": (["--norc", "--noprofile"], 'eval "$(spotswarm -sc install=bash)"'),
    "zsh": (["--no-rcs"], 'eval "$(spotswarm -sc install=zsh)"'),
    "fish": (["--no-config"], "spotswarm -sc install=fish | source"),
}
# The console script answers the shell's questions. Any other call shows what the line became.
PROGRAM = """#!/bin/sh
[ "$1" = -sc ] || [ -n "$_ARGCOMPLETE" ] && exec "{script}" "$@"
printf '%s\\n' "$@" >arguments.new && mv arguments.new arguments
"""


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("gpu=rtx", "gpu=rtx3090 gpu=rtx4090 gpu=rtx5090"),
        ("-m model=tft,d", "model=tft,dqn"),
        ("seed=1 -m model=tft,d", "model=tft,dqn"),
        ("pre", "predict predictions="),
        ("seed=1 pre", "predictions="),
        ("model.so", "model.source="),
        ("train.ep", "train.epochs="),
        ("gpu=RTX-4090 -m model=TFT model.params.h", "model.params.heads= model.params.hidden="),
        ("output=", "output=events output=json output=text"),
        ("approve=t", "approve=true"),
        ("dataset.date_order=d", "dataset.date_order=dmy"),
        (f"--config-dir {TOY[1]} model=to", "model=toy"),
        ("--c", "--cfg --config-dir"),
        ("--cfg ", "job"),
        ("--config-dir b", "bars/"),
        ("dataset.path=b", "dataset.path=bars/"),
        ("dataset.path=~/bars/", "dataset.path=~/bars/es.csv"),
        ("hyd", ""),
    ],
)
def test_the_candidates_for_a_word(line, words, folder, monkeypatch):
    (folder / "bars").mkdir()
    (folder / "bars/es.csv").touch()
    line, answer = f"spotswarm {line}", io.StringIO()
    asked = {"_ARGCOMPLETE": "1", "COMP_LINE": line, "COMP_POINT": str(len(line))}
    for name, value in (asked | {"HOME": str(folder)}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(Finder, "_init_debug_stream", lambda _: None)  # it takes over file 9
    Finder()(option_parser(), False, lambda code: None, answer)
    assert sorted(answer.getvalue().split()) == words.split()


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
    environment["PYTHONPATH"] = str(ROOT)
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
