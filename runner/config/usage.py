"""The command line's options, and the text of --help."""

import argparse
from textwrap import fill

from runner.config.files import ConfigFiles

_WIDTH = 79
_EXAMPLES = """\
Examples:
  spotswarm model=mamba2 gpu=rtx4090
  spotswarm model=tft dataset=es dataset.path=ES.FUT.parquet search.trials=10
  spotswarm -m model=mamba2,tft,dqn,ppo dataset=es,nq,6e,zn
  spotswarm task=plan experiment=weekly gpu=cheapest

Common keys (--cfg job shows all, with their values):
  dataset.path   a file, folder, glob or bucket URI of bars
  search.trials  how many settings to try; a higher number extends a search
  train.epochs   the most that one trial trains
  budget.run_usd the most that one command spends; also .month_usd and .hours
  store          where runs are kept: a folder (runs) or a bucket URI
  output=json    one JSON object per job on stdout

Exit codes: 0 done, 1 the job failed, 2 bad config or input, 3 budget."""


def option_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="spotswarm",
        usage="spotswarm [options] [key=value ...]",
        description="Train and tune trading models on the cheapest spot GPU that fits.",
        add_help=False,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("overrides", nargs="*", help=argparse.SUPPRESS)
    add("-h", "--help", action="store_true", help="show this text")
    add("-m", "--multirun", action="store_true", help="run every combination of key=a,b,c")
    add("-c", "--cfg", choices=["job"], metavar="job", help="show the composed config; run nothing")
    add("--resolve", action="store_true", help=argparse.SUPPRESS)  # --cfg always resolves
    add("-cd", "--config-dir", metavar="DIR", help="a folder of your own configs and models")
    add("-sc", "--shell-completion", action="store_true", help="install=bash, zsh or fish")
    add("--version", action="store_true", help="show the version")
    return parser


def usage(files: ConfigFiles) -> str:
    flags = option_parser().format_help()
    tasks = {name: files.option("task", name).get("about", "") for name in files.groups["task"]}
    groups = {name: ", ".join(options) for name, options in files.groups.items() if name != "task"}
    of_tasks = _section("Tasks (task=NAME, or NAME as the first word; run is the default):", tasks)
    return "\n\n".join([flags.rstrip(), of_tasks, _section("Config groups:", groups), _EXAMPLES])


def _section(title: str, entries: dict[str, str]) -> str:
    indent = " " * (max(map(len, entries)) + 4)
    lines = (
        fill(text, _WIDTH, initial_indent=f"  {name}".ljust(len(indent)), subsequent_indent=indent)
        or f"  {name}"
        for name, text in entries.items()
    )
    return "\n".join([title, *lines])
