"""Turns a program's best trial into a model, and trains such a model again on all bars."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from runner.errors import SpotswarmError, Stopped, TrialError
from runner.job import Job
from runner.judge.scores import showing
from runner.kinds.base import Finished
from runner.kinds.program import library
from runner.kinds.program.predictor import ProgramPredictor, causal_positions, predicting
from runner.kinds.program.program import table_for
from runner.kinds.program.scores import no_score
from runner.kinds.program.trial import STRAYS, tree_of
from runner.kinds.program.workload import ProgramWorkload, sees_validation
from runner.market.bars import Bars, iso
from runner.market.dataset import Dataset
from runner.predict.facts import describe, inherit, refit_files
from runner.predict.sanity import RefitCheck, check_refit
from runner.search.search import SearchResult
from runner.signals import stop_at_once
from runner.store.bundle import write_bundle
from runner.store.checkpoints import Checkpoints
from runner.store.claim import claimed
from runner.store.files import Store
from runner.store.results import BUNDLE
from runner.store.tree import Tree
from runner.train.rule import Candidates, choose_rule
from runner.train.spec import TrainSpec
from runner.wording import listed


def finish(
    job: Job, bars: Bars, dataset: Dataset, workload: ProgramWorkload, found: SearchResult
) -> Finished:
    program, best, splits = workload.program, found.best, dataset.splits
    tree = tree_of(found.weights, found.run, f"trials/{best.name}/objects")
    facts = describe(job.model.name, best.params, dataset)
    facts["program"] = {"key": library.key_of(job), "numbers": program.numbers}
    facts["program"]["predicts"] = bool(job.model.predict)
    model, predictions, withheld = ProgramPredictor(facts, tree, job.model), None, None
    if job.model.predict:
        rows = range(splits.validation.start, splits.test.stop)
        with predicting(program, best.params, tree) as predict:
            positions = causal_positions(predict, table_for(bars), dataset, rows)
        positions *= dataset.features.tradable[rows.start : rows.stop]
        predictions = pa.table({"position": positions[-len(splits.test) :]})
        # Bars that the search never saw have had only one try.
        rivals = sum(len(trial.epochs) for trial in found.trials) * sees_validation(job) or 1
        own: Candidates = {None: positions[: len(splits.validation)]}
        rule, test = choose_rule(dataset, own, rivals, require_evidence=True)
        facts["rule"] = rule if job.trading.require_evidence else None
        facts["significance"] = test
        if model.stays_flat:
            if test["net_usd"] > 0:
                withheld = showing("", predictions, dataset, splits.test)
            predictions = pa.table({"position": np.zeros(len(splits.test), np.int8)})
    trained = splits.test.start if sees_validation(job) else splits.validation.start
    facts["last_trained_bar"] = iso(bars.stamps()[trained - 1])
    remarks = tuple(_remarks(job, found, tree))
    return Finished(model.to_files(), predictions, trained, model, None, withheld, remarks)


def _remarks(job: Job, found: SearchResult, tree: Tree) -> Iterator[str]:
    curve, sign = found.best.curve, -1 if job.model.maximize else 1
    if not tree.files:
        yield "The program wrote no file, so the result is only its settings."
    elif curve and f"{curve[-1]:.5g}" != f"{min(curve):.5g}":
        yield (
            f"The best score, {sign * min(curve):.5g}, was that of epoch "
            f"{curve.index(min(curve)) + 1} of {len(curve)}. The files are as the program left "
            f"them, so unless it keeps its best weights, they are those of its last epoch, which "
            f"scored {sign * curve[-1]:.5g}."
        )
    if job.model.score and not curve:
        yield f"The program gave no score. {no_score(job.model)}"
    strays = found.weights[STRAYS].numpy().tobytes().decode() if STRAYS in found.weights else ""
    if strays:
        names = listed(strays.splitlines(), longest=200)
        yield f"It also wrote {names}. Only outputs and {{dir}} are kept."


def refit(
    job: Job,
    parent: ProgramPredictor,
    judged: Mapping[str, bytes],
    bars: Bars,
    folder: Store,
    should_stop: Callable[[], bool],
) -> None:
    """The program gets all bars. It needs some to score itself on, which are the latest."""
    dataset = parent.dataset_of(bars)
    if job.model.is_staged:  # a rented machine has the job's own program, and no library
        parent.model = job.model
    program, run = parent.program(), Store(folder.parent.root, folder.scope)
    program = replace(program, numbers=program.numbers | {"train_rows": dataset.splits.test.start})
    program.build(should_stop)
    config = json.loads(judged["config.json"])
    workload = ProgramWorkload(program, TrainSpec(**config["train"]), 0, table_for(bars))
    with claimed(folder) as claim:
        checkpoints = Checkpoints(folder / "checkpoints", claim.attempt)
        try:
            outcome = workload.train(
                parent.settings, checkpoints=checkpoints, should_stop=should_stop
            )
        except MemoryError as error:
            raise TrialError(str(error)) from None
        if outcome.status == "interrupted":
            raise Stopped
        if outcome.weights is None:
            raise SpotswarmError(f"The refit failed. Keep the judged model. {outcome.error}")
        facts = describe(parent.facts["model"], parent.settings, dataset)
        facts["program"] = parent.facts["program"] | {"numbers": program.numbers}
        inherit(facts, parent.facts, bars)
        model = ProgramPredictor(facts, tree_of(outcome.weights, run, ""), program.model)
        check: RefitCheck = {"agreement": None, "fault": None}
        with stop_at_once(should_stop):
            check = check_refit(model, parent, bars) if model.gives_positions else check
        parent.tree.fill_objects(run)
        write_bundle(folder / BUNDLE, model.to_files() | refit_files(judged, bars, check))
        folder.delete("checkpoints")
