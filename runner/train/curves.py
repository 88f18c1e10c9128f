"""A trial's learning curves and settings, for TensorBoard."""

import struct
import time
from collections.abc import Sequence
from itertools import accumulate

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import hparams

from runner.space import Point
from runner.store.files import Store
from runner.train.outcome import Epoch


def write_curves(folder: Store, params: Point, epochs: Sequence[Epoch], drawn: int = 0) -> None:
    """Add a file that holds the epochs after the first `drawn`.

    Buckets cannot append, so each stretch gets its own.
    """
    now = time.time()
    # Without an experiment's summary, TensorBoard takes its columns from all trials together.
    _, settings, _ = hparams(params, {})
    events = [Event(wall_time=now, file_version="brain.Event:2")]
    events.append(Event(wall_time=now, summary=settings))
    bests = list(accumulate((epoch.objective for epoch in epochs), min))
    for epoch, best in zip(epochs[drawn:], bests[drawn:], strict=True):
        event = Event(wall_time=now, step=epoch.step)
        event.summary.value.add(tag="validation/objective", simple_value=epoch.objective)
        # The HParams tab shows a metric's last value, and a trial is ranked by its best epoch.
        event.summary.value.add(tag="validation/best_objective", simple_value=best)
        for name, value in {"loss": epoch.loss, **epoch.diagnostics}.items():
            event.summary.value.add(tag=f"train/{name}", simple_value=value)
        events.append(event)
    records = b"".join(_record(event.SerializeToString()) for event in events)
    # TensorBoard reads files in order of name. A stretch repeated after a resume replaces itself.
    folder.write(f"events.out.tfevents.{epochs[drawn].number:010d}.spotswarm", records)


def _record(data: bytes) -> bytes:
    parts = (struct.pack("<Q", len(data)), data)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
