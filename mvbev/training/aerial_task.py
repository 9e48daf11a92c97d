"""What the tasks of all aerial families share."""

import itertools

import numpy as np

from mvbev.evaluation.split import Split
from mvbev.records import Step
from mvbev.scenes.datasets import MODEL_GSD
from mvbev.scenes.timeline import AERIAL_RATE_HZ
from mvbev.tfds_builders.aerial import FlightsBuilder
from mvbev.tracking.camera_motion import MAX_STEP_INTERVAL_S, align_image, estimate_camera_motion
from mvbev.training.aerial_crops import Frame
from mvbev.training.derived_shapes import complete_shapes
from mvbev.training.task import Task, split_validation


class FlightsTask(Task):
    """The splits of a dataset of images from above. A family adds `iterate_stages`."""

    builder: FlightsBuilder
    sampling_rate_hz, gsd = AERIAL_RATE_HZ, MODEL_GSD
    optional_settings = Task.optional_settings | {"roof_probability": 0.0}

    def load_training_segments(self) -> list[list[Frame]]:
        """Returns the labelled frames of each stretch without a time gap.

        They stay decoded in memory, because a crop uses little of each image.
        """
        validation_frames = set(self._list_validation_frames())
        frames = [f for f in self.builder.recording.frames("train") if f not in validation_frames]
        classes = {(x.sequence, x.frame): x.classes for x in self.builder.recording.shots}
        segments = []
        for name, dataset in self.builder.sequences(frames).items():
            steps = list(dataset)
            gaps = np.flatnonzero(np.diff([step.time for step in steps]) > MAX_STEP_INTERVAL_S) + 1
            for start, end in itertools.pairwise([0, *gaps, len(steps)]):
                segments.append(_make_frames(steps[start:end], name, classes))
        return segments

    def load_validation_split(self) -> Split:
        return Split(self.builder.sequences(self._list_validation_frames()))

    def load_test_split(self) -> Split:
        return Split(self.test_builder.sequences(self.test_builder.recording.frames("test")))

    def _list_validation_frames(self) -> list[int]:
        flights = self.builder.recording
        labelled = [frame for frame in flights.frames("train") if flights.shots[frame].labels]
        return split_validation(labelled, self.config.validation_share)[1]


def _make_frames(
    steps: list[Step], sequence: str, classes: dict[tuple[str, int], tuple[str, ...]]
) -> list[Frame]:
    """Pairs each labelled step with oriented labels, and with the aligned previous image."""
    indices = [index for index, step in enumerate(steps) if step.labels is not None]
    labels, frames = complete_shapes([steps[index] for index in indices]) if indices else [], []
    for index, oriented_labels in zip(indices, labels, strict=True):
        images = steps[index - 1].images[0], steps[index].images[0]
        previous = align_image(*images, estimate_camera_motion(*images)) if index else None
        names = classes[sequence, steps[index].frame] or ("",) * len(oriented_labels.directed)
        frames.append(Frame(steps[index], oriented_labels, previous, sequence, names))
    return frames
