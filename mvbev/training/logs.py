"""TensorBoard logs, written synchronously: a writer's thread would hang on a full disk.

CLU's `metric_writers` cannot be imported without TensorFlow, so tensorboardX encodes the events.
"""

import time
from pathlib import Path

import jax
import numpy as np
from clu import parameter_overview
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from mvbev.training.step import Images, Params


class TrainingLog:
    """Only process 0 writes."""

    def __init__(self, directory: Path, params: Params, start_step: int) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._writer = EventsWriter(str(directory / "events")) if jax.process_index() == 0 else None
        # This tells TensorBoard to forget what an interrupted run logged after its checkpoint.
        self._write_event(start_step + 1, session_log=SessionLog(status=SessionLog.START))
        overview = parameter_overview.get_parameter_overview(params, include_stats=False)
        self._write_event(start_step, summary=summary.text("parameters", f"```\n{overview}\n```"))

    def write_scalars(self, step: int, group: str, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._write_event(step, summary=summary.scalar(f"{group}/{name}", value))

    def write_images(self, step: int, images: Images) -> None:
        for name, image in images.items():
            pixels = np.asarray(image, np.float32).clip(0, 1)
            layout = "HWC"[: pixels.ndim]
            self._write_event(
                step, summary=summary.image(f"heatmaps/{name}", pixels, dataformats=layout)
            )

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _write_event(self, step: int, **content: object) -> None:
        if self._writer:
            self._writer.write_event(Event(wall_time=time.time(), step=step, **content))
            self._writer.flush()
