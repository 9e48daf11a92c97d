"""Stores the tracked steps' images, so that drawing them needs no second decoding of the videos."""

import dataclasses
import pickle
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from mvbev.readers.images import decode_image, encode_image
from mvbev.records import Step
from mvbev.viz.video import downscale_for_drawing

MAX_BYTES, MAX_FREE_SPACE_FRACTION = 2**31, 0.1


class StepSpool:
    """Holds a run's first steps, up to the size limit or the first step that has no images."""

    def __init__(self, file: IO[bytes], directory: Path) -> None:
        """`file` is a temporary file in `directory`."""
        self._file, self._step_count, self._is_open = file, 0, True
        free_bytes = shutil.disk_usage(directory).free
        self._max_bytes = min(MAX_BYTES, MAX_FREE_SPACE_FRACTION * free_bytes)

    def append_step(self, step: Step) -> None:
        self._is_open &= bool(step.images) and self._file.tell() < self._max_bytes
        if self._is_open:
            step = downscale_for_drawing(step)
            encoded_images = [encode_image(image, ".jpg") for image in step.images]
            pickle.dump((dataclasses.replace(step, images=()), encoded_images), self._file)
            self._step_count += 1

    def iterate_steps(self) -> Iterator[Step]:
        self._file.seek(0)
        for _ in range(self._step_count):
            step, encoded_images = pickle.load(self._file)
            images = tuple(decode_image(x, "A temporary image") for x in encoded_images)
            yield dataclasses.replace(step, images=images)
