"""task=predict: apply a model to bars, and write Parquet or CSV."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from runner.console.output import Output
from runner.data.bars import iso
from runner.errors import InputError
from runner.execution.model_ref import bars_for, named_bundle, open_model
from runner.job import Job
from runner.store.files import Store

_DEFAULT = "predictions.parquet"
_POSITIONS = {-1: "short", 0: "flat", 1: "long"}


def execute(jobs: Sequence[Job], out: Output) -> None:
    targets = [_target(job) for job in jobs]
    if len(set(targets)) < len(targets):
        raise InputError(
            "These jobs would all write the same file. Run them one by one, each with its own "
            "predictions=<file>."
        )
    for job, guard in out.each(jobs):
        with guard:
            _predict(job, out)


def _predict(job: Job, out: Output) -> None:
    bundle, (folder, name) = named_bundle(job), _target(job)
    model = open_model(job, bundle)
    bars = bars_for(job, model, out, to_predict=True)
    table = model.predictor.predict(bars.to_table())
    synthetic = bars.synthetic or model.facts["synthetic"]
    if synthetic:
        table = table.append_column("synthetic", pa.repeat(True, table.num_rows))
    sink = pa.BufferOutputStream()
    write = pyarrow.csv.write_csv if name.lower().endswith(".csv") else pyarrow.parquet.write_table
    write(table, sink)
    folder.write(name, bytes(sink.getvalue()))

    path = (folder / name).root
    last = table.drop_columns("timestamp").slice(table.num_rows - 1).to_pylist()[0]
    last = {"timestamp": iso(bars.stamps()[-1])} | last
    out.record({"predictions": path, "rows": table.num_rows, "last": last, "synthetic": synthetic})
    if not out.json:
        kind = " (synthetic: this says nothing about any real market)" if synthetic else ""
        out.write(f"Wrote {table.num_rows:,} predictions to {path}{kind}")
        out.write(f"After the bar of {last['timestamp']}: {_POSITIONS[last['position']]}")


def _target(job: Job) -> tuple[Store, str]:
    file = Store.at(job.predictions or _DEFAULT)
    if not file.name.lower().endswith((".parquet", ".csv")):
        raise InputError(f"predictions={job.predictions} must end in .parquet or .csv.")
    if (there := file.parent.read(file.name)) and not _holds_predictions(there):
        raise InputError(
            f"predictions={file.root} would overwrite a file that holds no predictions. "
            "Name another file."
        )
    return file.parent, file.name


def _holds_predictions(data: bytes) -> bool:
    try:
        names = pyarrow.parquet.read_schema(pa.BufferReader(data)).names
    except (pa.ArrowException, OSError):
        header = data[:200].decode(errors="replace").splitlines()[0]
        names = header.replace('"', "").split(",")
    return bool(names[:2] == ["timestamp", "position"])
