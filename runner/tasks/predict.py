"""task=predict: apply a model to bars, and write Parquet or CSV."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from runner.console.output import Output
from runner.console.results import short_path
from runner.errors import InputError
from runner.ingest.frames import table_bytes
from runner.job import Job
from runner.market.bars import iso
from runner.store.files import Store
from runner.workflow.choose import model_to_use
from runner.workflow.model_bars import bars_for, with_hours
from runner.workflow.outputs import name_suffixes

_DEFAULT = "predictions.parquet"
_POSITIONS = {-1: "short", 0: "flat", 1: "long"}


def execute(jobs: Sequence[Job], out: Output) -> None:
    files = [Store.at(job.predictions or _DEFAULT) for job in jobs]
    places = zip(out.each(jobs), files, name_suffixes(jobs, files, "predictions"), strict=True)
    for (job, guard), file, more in places:
        with guard:
            stem, dot, kind = file.name.rpartition(".")
            _predict(job, file.parent, f"{stem}-{more}{dot}{kind}" if more else file.name, out)


def _predict(job: Job, folder: Store, name: str, out: Output) -> None:
    _require_free(folder, name)
    model = model_to_use(job)
    bars = bars_for(job, model, "predict")
    model = with_hours(job, model, bars)
    table = model.predictor.predict(bars.to_table())
    synthetic = bars.synthetic or model.facts["synthetic"]
    if synthetic:
        table = table.append_column("synthetic", pa.repeat(True, table.num_rows))
    rows, learnt = np.arange(len(bars))[-table.num_rows :], model.predictor.learnt_rows(bars)
    marks = (learnt.start <= rows) & (rows < learnt.stop)
    table = table.append_column("learnt", pa.array(marks))
    folder.write(name, table_bytes(table, name))

    path = (folder / name).root
    last = table.drop_columns("timestamp").slice(table.num_rows - 1).to_pylist()[0]
    last = {"timestamp": iso(bars.stamps()[-1])} | last
    counts = {"rows": table.num_rows, "learnt_rows": int(marks.sum())}
    fields = {"predictions": path, "last": last, "synthetic": synthetic, "run_id": model.run_id}
    out.record(fields | counts)
    kind = " (synthetic: this says nothing about any real market)" if synthetic else ""
    out.write(f"Wrote {table.num_rows:,} predictions to {short_path(path)}{kind}")
    if marks.any():
        out.write(f"{marks.sum():,} of them are marked learnt: it was trained or tuned there.")
    out.write(f"After the bar of {last['timestamp']}: {_POSITIONS[last['position']]}")


def _require_free(folder: Store, name: str) -> None:
    if not name.lower().endswith((".parquet", ".csv")):
        raise InputError(f"predictions={(folder / name).root} must end in .parquet or .csv.")
    if (there := folder.read(name)) and not _holds_predictions(there):
        raise InputError(
            f"predictions={(folder / name).root} would overwrite a file that holds no predictions. "
            "Name another file."
        )


def _holds_predictions(data: bytes) -> bool:
    try:
        names = pyarrow.parquet.read_schema(pa.BufferReader(data)).names
    except (pa.ArrowException, OSError):
        header = data[:200].decode(errors="replace").splitlines()[0]
        names = header.replace('"', "").split(",")
    return bool(names[:2] == ["timestamp", "position"])
