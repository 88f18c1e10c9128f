"""Learning curves for TensorBoard."""

import struct
import time
from collections.abc import Sequence

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

from runner.store.files import Store
from runner.train.outcome import Epoch


def write_curves(folder: Store, epochs: Sequence[Epoch]) -> None:
    """Add a file that holds `epochs`. Buckets cannot append, so each stretch gets its own."""
    now = time.time()
    events = [Event(wall_time=now, file_version="brain.Event:2")]
    for epoch in epochs:
        event = Event(wall_time=now, step=epoch.step)
        event.summary.value.add(tag="validation/objective", simple_value=epoch.objective)
        for name, value in {"loss": epoch.loss, **epoch.diagnostics}.items():
            event.summary.value.add(tag=f"train/{name}", simple_value=value)
        events.append(event)
    records = b"".join(_record(event.SerializeToString()) for event in events)
    # TensorBoard reads files in order of name. A stretch repeated after a resume replaces itself.
    folder.write(f"events.out.tfevents.{epochs[0].number:010d}.spotswarm", records)


def _record(data: bytes) -> bytes:
    parts = (struct.pack("<Q", len(data)), data)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
