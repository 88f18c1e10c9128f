"""The text of --help."""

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


def usage(files: ConfigFiles, flags: str) -> str:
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
