"""Gathers what a store holds: its finished runs, their refits, and the promoted names."""

from dataclasses import asdict, dataclass
from typing import Any

from runner.errors import InputError
from runner.judge.score_kinds import unit_of
from runner.judge.verdict import in_brief, is_too_good
from runner.result import Result, fields_of
from runner.search.spec import RUN_ID
from runner.store.bundle import last_bar_of, read_bundle
from runner.store.files import Store
from runner.store.promotions import Change, Promotions, names
from runner.store.refits import refits_of
from runner.store.results import BUNDLE, finished
from runner.workflow.compare import Described, compared
from runner.workflow.going_live import candidate_of, suspects_in
from runner.workflow.rules import Facts, refusal

Row = Described  # of the list of runs
_FIELDS = (
    *("run_id", "model", "dataset", "synthetic", "finished_at", "last_trained_bar"),
    *("test", "verdict", "weights_sha256"),
)
_CHANGE_FIELDS = ("action", "run_id", "at", "by", "details")


@dataclass(frozen=True)
class Models:
    runs: list[Row]  # the oldest first
    refits: list[dict[str, Any]]  # see `describe_refit`
    unfinished: list[str]  # the ids of runs that are running, unfinished or damaged
    downloaded: list[str]  # those of which there are only bundles, as a server's client has them
    promoted: dict[str, list[Change]]  # each name's history
    live: dict[str, Store]  # each name's current bundle
    last_bars: dict[str, str]
    flagged: dict[str, str]  # by name: why its current model would not be promoted today

    def fields(self) -> dict[str, Any]:
        """As output=json gives it."""
        return {
            "runs": list(map(_fields, self.runs)),
            "refits": self.refits,
            "unfinished": self.unfinished,
            "downloaded": self.downloaded,
            "promoted": {
                name: [fields_of(asdict(change), _CHANGE_FIELDS) for change in past]
                for name, past in self.promoted.items()
            },
            "last_bars": self.last_bars,
            "flagged": self.flagged,
        }


def list_models(store: Store) -> Models:
    found = {name: finished(store / name) for name in store.list() if RUN_ID.fullmatch(name)}
    results = sorted(filter(None, found.values()), key=lambda result: result["finished_at"])
    bundles = [store / result["run_id"] / BUNDLE for result in results]
    histories = {name: Promotions(store, name).history() for name in names(store)}
    live = {n: Promotions(store, n).bundle(past[-1]) for n, past in histories.items() if past}
    lacking = [name for name, result in found.items() if result is None]
    downloaded = [name for name in lacking if _has_only_bundles(store / name)]
    return Models(
        runs=compared(results, bundles),
        refits=[refit for bundle in bundles for refit in refits_of(bundle.parent)],
        unfinished=[name for name in lacking if name not in downloaded],
        downloaded=downloaded,
        promoted=histories,
        live=live,
        last_bars={n: stamp for n, bundle in live.items() if (stamp := last_bar_of(bundle.read))},
        flagged={n: why for n, bundle in live.items() if (why := _objection(bundle, store))},
    )


def _fields(row: Row) -> dict[str, Any]:
    own = {"bundle": row.bundle, "group": row.group, "differences": row.differences}
    judged = {"standing": standing(row.result), "score": best_score(row.result)}
    return fields_of(row.result, _FIELDS) | own | judged


def _has_only_bundles(run: Store) -> bool:
    names = run.list()
    return bool(names) and all(name.startswith((BUNDLE, "refit")) for name in names)


def standing(result: Result) -> str:
    """The verdict in a word or two, by today's rules: a stored run may be from before them."""
    if suspects_in(result):
        return "suspect"
    if result["test"] and not result["synthetic"] and is_too_good(result["test"]):
        return "too good"
    return in_brief(result)


def best_score(result: Result) -> float | None:
    """The best trial's score on validation, as its report shows it. A program may have none."""
    objective = {t["number"]: t["objective"] for t in result["trials"]}.get(result["best_trial"])
    return None if objective is None else unit_of(result).shown(objective)


def _objection(bundle: Store, store: Store) -> str | None:
    """What the rules have against a model by itself, whatever it would replace."""
    try:
        return refusal(Facts(candidate_of(read_bundle(bundle), store)))
    except InputError as error:
        return str(error).rstrip(".")
