"""Scalars and films as TensorBoard events."""

import struct
import time
from collections.abc import Mapping
from pathlib import Path

# Not its own writer, which fails on a thread of its own, nor torch's, which imports torch.
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from mullzero.base.files import unwritable


class EventFile:
    """A new file for each start, since a crash may have cut the last one short."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"events.out.tfevents.{time.time_ns()}.mullzero"
        self._append(Event(wall_time=time.time(), file_version="brain.Event:2"))

    def add(self, scalars: Mapping[str, float], step: int, wall_time: float | None = None) -> None:
        event = Event(wall_time=wall_time or time.time(), step=step)
        for name, value in scalars.items():
            event.summary.value.add(tag=name, simple_value=value)
        self._append(event)

    def add_gif(self, tag: str, gif: bytes, step: int) -> None:
        event = Event(wall_time=time.time(), step=step)
        image = event.summary.value.add(tag=tag).image
        image.width, image.height = struct.unpack_from("<HH", gif, len("GIF89a"))
        image.encoded_image_string = gif
        self._append(event)

    def _append(self, event: Event) -> None:
        try:
            self._path.parent.mkdir(exist_ok=True)
            with self._path.open("ab") as file:
                RecordWriter(file).write(event.SerializeToString())
        except OSError as error:
            raise unwritable(self._path, error.strerror) from error
