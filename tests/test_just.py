"""What `./just` installs. Stand-ins answer for nvidia-smi and record what pip is asked."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.drive import ROOT

VERSION = re.search(r"(?m)^torch==(.+)$", (ROOT / "constraints.txt").read_text())[1]
JUST = Path(sys.executable).with_name("just")
PYTHON = f"""#!/bin/sh
site=.venv/lib/python3/site-packages
case "$*" in
"-m venv "*) mkdir -p $site .venv/bin; ln -sf "{JUST}" .venv/bin
    for tool in python spotswarm ruff mypy lint-imports pip; do cp "$0" .venv/bin/$tool; done ;;
"-m pip "*"[dev]") echo "$*" >>pip.log; [ -z "$OFFLINE" ] ;;
"-m pip "*" -e "*) echo "$*" >>pip.log; ls $site/torch-* || mkdir $site/torch-{VERSION}.dist-info ;;
"-m pip "*)
    echo "$*" >>pip.log
    [ -z "$OFFLINE" ] || exit 1
    for last; do :; done
    rm -rf $site/torch-*; mkdir "$site/torch-${{last#torch==}}.dist-info" ;;
esac
"""
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."


@pytest.fixture
def just(folder):
    """Call the script with these cards. It returns what each call of pip installs."""
    for name in ("just", "justfile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    (folder / "bin").mkdir()
    for name, text in (("python3", PYTHON), ("nvidia-smi", '#!/bin/sh\necho "$CARDS"\n')):
        (folder / "bin" / name).write_text(text)
        (folder / "bin" / name).chmod(0o755)
    installs = {
        f"-c {folder}/constraints.txt -e {folder}[tpe] rust-just": "run",
        "-c constraints.txt -e .[dev]": "dev",
    }

    def call(cards, recipe="setup", **environment):
        (folder / "pip.log").write_text("")
        environment |= {"PATH": f"{folder}/bin:{os.defpath}", "CARDS": cards}
        subprocess.run(
            ["./just", *recipe.split()], env=environment, check=True, capture_output=True
        )
        asked = []
        for line in (folder / "pip.log").read_text().splitlines():
            if build := line.partition(f"torch=={VERSION}+")[2]:
                assert f"https://download.pytorch.org/whl/{build} " in line
            asked.append(build or installs[line.removeprefix("-m pip install --quiet ")])
        return asked

    return call


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ("", ["run"]),
        (NO_DRIVER, ["run"]),
        ("580.65.06, 7.5", ["run"]),
        ("610.10, 12.0", ["run"]),
        ("575.57.08, 8.6", ["cu126", "run"]),
        ("525.60.13, 8.9", ["cu126", "run"]),
        ("580.65.06, 6.1", ["cu126", "run"]),
        ("580.65.06, 8.6\n580.65.06, 7.0", ["cu126", "run"]),
        ("520.61.05, 8.6", ["run"]),  # no build runs these two, and a run will say why
        ("570.86.15, 12.0", ["run"]),
    ],
)
def test_the_first_call_installs_a_torch_for_the_cards_and_the_next_nothing(cards, expected, just):
    assert just(cards) == expected
    assert just(cards) == []


def test_torch_is_replaced_only_when_it_no_longer_runs_the_card(just, folder):
    assert just("") == ["run"]
    assert just("550.54.14, 8.6", CUDA_VISIBLE_DEVICES="") == []
    assert just("550.54.14, 8.6", OFFLINE="1") == ["cu126"]  # the recipe still runs
    assert just("550.54.14, 8.6") == ["cu126"]
    assert just(NO_DRIVER) == just("580.65.06, 8.6") == []
    assert just("580.65.06, 12.0") == ["cu130"]
    assert just("580.65.06, 12.0") == []


@pytest.mark.parametrize(("build", "expected"), [("cpu", ["cu126"]), ("cu129", [])])
def test_a_cpu_build_is_replaced_and_the_users_own_cuda_build_is_kept(
    build, expected, just, folder
):
    just("")
    (installed,) = folder.glob(".venv/lib/*/site-packages/torch-*")
    installed.rename(installed.with_name(f"torch-{VERSION}+{build}.dist-info"))
    assert just("") == []
    assert just("570.86.15, 8.6") == expected


@pytest.mark.parametrize(
    "recipe", ["test", "test-cloud", "test-services", "test-cuda", "chaos", "lint", "bench data"]
)
def test_the_development_tools_are_installed_once_and_only_for_their_recipes(recipe, just):
    assert just("", "run model=tft") == ["run"]
    assert just("", "gpu-check") == just("", "--list") == []
    assert just("", recipe) == ["dev"]
    assert just("", "run") == just("", recipe) == just("", "dev") == []


def test_new_pins_update_the_development_tools_when_they_are_next_used(just, folder):
    assert just("", "lint") == ["run", "dev"]
    with (folder / "constraints.txt").open("a") as pins:
        pins.write("another==1.0\n")
    assert just("", "run") == ["run"]
    assert just("", "pin") == ["dev"]  # or their pins would be lost


def test_a_failed_install_of_the_development_tools_stops_the_recipe_and_is_tried_again(just):
    with pytest.raises(subprocess.CalledProcessError):
        just("", "test", OFFLINE="1")
    assert just("", "run") == []
    assert just("", "test") == ["dev"]
