import io
import struct

import numpy as np
from tensorboardX.proto.event_pb2 import Event

from harness_jax.runs.folder import RunFolder
from harness_jax.runs.tensorboard import write_scalars


def checksum(data):
    """TFRecord's masked CRC-32C, bit by bit."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def read_scalars(path):
    for file in sorted(path.glob("tensorboard/*tfevents*")):
        stream = io.BytesIO(file.read_bytes())
        while length := stream.read(8):
            assert stream.read(4) == checksum(length)
            data = stream.read(*struct.unpack("<Q", length))
            assert stream.read(4) == checksum(data)
            event = Event.FromString(data)
            yield from (
                (event.step, value.tag, value.simple_value) for value in event.summary.value
            )


def test_scalars_read_back_in_order_and_a_repeated_step_shows_once(tmp_path):
    folder = RunFolder.open(tmp_path, "train", {})
    write_scalars(folder, 9, {"reward/mean": np.float32(0.5), "entropy": 2, "gap": None})
    write_scalars(folder, 10, {"reward/mean": 0.25})
    write_scalars(RunFolder.open(tmp_path, "train", {}), 10, {"reward/mean": 0.75})
    assert list(read_scalars(tmp_path)) == [
        (9, "reward/mean", 0.5),
        (9, "entropy", 2.0),
        (10, "reward/mean", 0.75),
    ]
