"""A run's metrics as TensorBoard event files."""

import struct
import time
from collections.abc import Mapping

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from harness_jax.runs.folder import RunFolder


def write_scalars(
    folder: RunFolder, step: int, metrics: Mapping[str, float | None], suffix: str = ""
) -> None:
    """Writes one step's metrics. None leaves a gap in its curve.

    Each step and `suffix` has a file of its own, so a step repeated after a resume replaces itself.
    """
    values = [
        Summary.Value(tag=name, simple_value=float(value))
        for name, value in metrics.items()
        if value is not None
    ]
    events = [
        Event(wall_time=time.time(), file_version="brain.Event:2"),
        Event(wall_time=time.time(), step=step, summary=Summary(value=values)),
    ]
    folder.write(
        f"tensorboard/events.out.tfevents.{step:010d}.harness-jax{suffix}",
        b"".join(_record(event.SerializeToString()) for event in events),
    )


def _record(data: bytes) -> bytes:
    """The data in TFRecord framing. tensorboardX's own writer can only append to a file."""
    length = struct.pack("<Q", len(data))
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (length, data))
