"""How a promoted model has done on the bars since its promotion."""

from collections.abc import Sequence

from runner.judge.scores import showing
from runner.judge.verdict import dollars
from runner.market.bars import Bars, iso
from runner.market.clock import SECOND
from runner.market.dataset import make_dataset
from runner.market.splits import purge
from runner.predict.predictor import Predictor, predict_rows
from runner.result import Live
from runner.store.promotions import Change, title_of


def live_record(name: str, history: Sequence[Change], model: Predictor, bars: Bars) -> Live:
    """`model` is that of the last change in `history`."""
    run_id, horizon = history[-1].run_id, model.facts["horizon"]
    first = max(bars.row_after(_live_from(history, model, bars)), model.bars_needed - 1)
    rows = range(first, len(bars) - purge(horizon))
    subject = f"{name} ({title_of(run_id, history[-1].is_refit)})"
    if not rows:
        text = f"{subject} has had no bars since its promotion."
        return {"name": name, "run_id": run_id, "text": text, "showing": None}
    dataset = make_dataset(bars, horizon).under(model.hours)
    shown = showing(run_id, predict_rows(model, bars, rows), dataset, rows)
    net, count = shown["scores"]["net_pnl_usd"], shown["trades"]["trades"]
    did = f"{'lost' if net < 0 else 'made'} {dollars(abs(net))} after costs in {count:,} trade"
    did = did + "s" * (count != 1) if count else "made no trade"
    period = f"from {shown['start'][:10]} to {shown['end'][:10]}"
    text = f"Since its promotion, {subject} {did}, in a backtest {period}."
    return {"name": name, "run_id": run_id, "text": text, "showing": shown}


def _live_from(history: Sequence[Change], model: Predictor, bars: Bars) -> str:
    """The time of the promotion. Where past weeks are replayed, that is later than all bars, and
    the last bar that was known then takes its place."""
    promoted, learnt = iso(round(history[-1].at * SECOND)), model.facts["last_tuned_bar"]
    if bars.row_after(promoted) < len(bars):
        return max(promoted, learnt)
    return max(learnt, *(change.details.get("last_bar", "") for change in history))
