"""task=backtest: a stored model on any period and with any costs, without training."""

from collections.abc import Sequence
from dataclasses import asdict, replace

from runner.console.output import Output
from runner.console.results import show_backtest
from runner.errors import InputError
from runner.ingest.frames import table_bytes
from runner.ingest.period import first_row
from runner.job import Job
from runner.judge.conclusions import judgement
from runner.judge.looks import Look, count_looks, note_look, read_looks
from runner.judge.replay import BACKWARDS, Replay
from runner.judge.scores import block_profits, equity_curves, score
from runner.judge.trades import cents, trade_scores
from runner.judge.verdict import IN_SAMPLE, decide
from runner.market.profit import net_profit
from runner.market.trading_hours import day_begins_s, session_of
from runner.report.pages import backtest_page
from runner.result import Backtest, Scores
from runner.store.bundle import model_sha256
from runner.store.files import Store, sha256, to_json
from runner.workflow.choose import model_to_use
from runner.workflow.model_bars import dataset_of, read_bars, with_hours
from runner.workflow.outputs import own_folders
from runner.workflow.stored import OpenedModel

_DAILY, _TRADES, _REPORT = "daily.csv", "trades.csv", "report.html"
_HEADER = b'"date","sides","gross_usd"'


def execute(jobs: Sequence[Job], out: Output) -> None:
    for (job, guard), folder in zip(out.each(jobs), own_folders(jobs, "backtest"), strict=True):
        with guard:
            _backtest(job, folder, out)


def _backtest(job: Job, folder: Store, out: Output) -> None:
    _require_no_other_files(folder)
    model = model_to_use(job)
    spec = dataset_of(job, model, "backtest")
    # The bars before the period feed the features of its first rows.
    bars = read_bars(replace(spec, start=None, last_days=None))
    model = with_hours(job, model, bars)
    replay = Replay.of(model.predictor, bars, first_row(bars.stamps(), spec))
    for warning in replay.warnings:
        out.warn(warning)
    result = _judge(job, model, replay)

    opens_s = day_begins_s(session_of(spec.hours, bars.instrument, bars.synthetic))
    folder.write(_DAILY, table_bytes(replay.daily(opens_s), _DAILY))  # it marks the others as ours
    folder.write(_TRADES, table_bytes(replay.trades(), _TRADES))
    folder.write(_REPORT, backtest_page(result).encode(errors="replace"))
    files = {"daily_csv": _DAILY, "trades_csv": _TRADES, "report": _REPORT}
    paths = {key: (folder / name).root for key, name in files.items()}
    fields = {key: value for key, value in result.items() if key != "equity"}
    out.record(fields | paths | {"backtest": folder.root})
    show_backtest(result, list(paths.values()), out)


def _judge(job: Job, model: OpenedModel, replay: Replay) -> Backtest:
    bars, dataset, part = replay.bars, replay.dataset, replay.judged
    traded = (dataset, part.rows, part.predictions["position"])
    test, synthetic = score(part.predictions, dataset, part.rows), bars.synthetic
    looks = _count_look(job, model, replay, test)
    judged = IN_SAMPLE | {"looks": looks}
    if not part.learnt:
        # These bars may be too few to show a leak that the model's own showed.
        suspects = bars.suspects or model.read("provenance.json").get("suspects", ())
        own = (model.predictor.own_features, suspects)
        verdict = decide(block_profits(*traded).tolist(), test["days"], looks, *own)
        judged = judgement(verdict, test, looks, synthetic)
    if replay.backwards:
        judged["verdict_text"] += f" {BACKWARDS}"
    nets = (net_profit(dataset, p.rows, p.predictions["position"]).sum() for p in replay.parts)
    return {
        "run_id": model.run_id,
        "is_refit": model.is_refit,
        "model": model.facts["model"],
        "instrument": bars.instrument,
        "synthetic": synthetic or model.facts["synthetic"],
        "side_usd": bars.terms.side_usd,
        "trading": asdict(dataset.hours),
        "test": test,
        "trades": trade_scores(*traded),
        "equity": equity_curves(part.predictions, dataset, part.rows),
        "in_sample": part.learnt,
        "parts": [
            replay.period(each) | {"net_pnl_usd": cents(net)}
            for each, net in zip(replay.parts, nets, strict=True)
        ],
        **judged,
        "warnings": [*bars.warnings, *replay.warnings],
    }


def _count_look(job: Job, model: OpenedModel, replay: Replay, test: Scores) -> int:
    """Other costs or hours are another try at the period. The very same backtest is not."""
    store, dataset = Store.at(job.store), replay.dataset
    tried = [model_sha256(model.files), asdict(dataset.terms), asdict(dataset.hours)]
    name = "b" + sha256(to_json(tried))[:11]
    look = Look(name, 0, test["start"], test["end"], dataset.synthetic)
    note_look(store, look)
    return job.judge.looks or count_looks(look, read_looks(store))


def _require_no_other_files(folder: Store) -> None:
    there = sorted({_DAILY, _TRADES, _REPORT} & {*folder.list()})
    if there and not (folder.read(_DAILY) or b"").startswith(_HEADER):
        raise InputError(
            f"backtest={folder.root} would overwrite {there[0]}, which is no earlier backtest's. "
            "Name another folder."
        )
