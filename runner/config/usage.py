"""The text of --help."""

from textwrap import fill

from runner.config.composer import Composer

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
  budget.run_usd, budget.month_usd, budget.hours   limits on what is rented
  store          where runs are kept: a folder (runs) or a bucket URI
  output=json    one JSON object per job on stdout

Exit codes: 0 done, 1 the job failed, 2 bad config or input, 3 budget."""


def usage(composer: Composer, flags: str) -> str:
    tasks = [
        f"  task={name:<9}{composer.option('task', name).about}" for name in composer.groups["task"]
    ]
    groups = [
        fill(", ".join(options), 79, initial_indent=f"  {name:<12}", subsequent_indent=" " * 14)
        for name, options in composer.groups.items()
        if name != "task"
    ]
    return "\n".join([flags, "Tasks:", *tasks, "", "Config groups:", *groups, "", _EXAMPLES])
