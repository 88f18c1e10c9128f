"""Whether SkyPilot's jobs controller runs on this machine, where it is free.

We never use a rented one: on RunPod it cannot stop itself. Without a local controller we launch a
plain cluster and do the recovering ourselves.
"""

import os
from pathlib import Path
from typing import Literal

import yaml

SETTING = "jobs.controller.consolidation_mode"
State = Literal["on", "off", "unset"]


def config_file() -> Path:
    return Path(os.environ.get("SKYPILOT_GLOBAL_CONFIG", "~/.sky/config.yaml")).expanduser()


def controller_state() -> State:
    """`unset` is for someone with no SkyPilot settings and no rented controller to disturb."""
    try:
        value = yaml.safe_load(config_file().read_text(encoding="utf-8"))
        for key in SETTING.split("."):
            value = value[key]
    except FileNotFoundError:
        has_rented_one = any(Path.home().glob(".sky/generated/sky-jobs-controller-*"))
        return "off" if has_rented_one else "unset"
    except (OSError, ValueError, yaml.YAMLError, KeyError, TypeError):
        return "off"
    return "on" if value is True else "off"


def create_settings() -> None:
    """Turn the local controller on if SkyPilot has no settings. Call it only after approval."""
    if controller_state() == "unset":
        config_file().parent.mkdir(parents=True, exist_ok=True)
        with config_file().open("x") as file:
            yaml.safe_dump({"jobs": {"controller": {"consolidation_mode": True}}}, file)
