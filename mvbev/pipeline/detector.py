"""A model family's `Detector`, and the tracker that a model's config selects for it."""

import abc
import collections
import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import UInt8

from mvbev.errors import InputError
from mvbev.geometry.grid import Area
from mvbev.model_file import Model
from mvbev.pipeline.tracking import Pipeline, compute_min_score
from mvbev.records import Detections, Step, Tracked
from mvbev.tracking.boxes import BoxAssociation
from mvbev.tracking.options import TrackerOptions
from mvbev.tracking.points import PointAssociation
from mvbev.tracking.tracker import AssociationStrategy, validate_time


class Detector(abc.ABC):
    """Runs `model` on one sequence. `area` is None for an aerial model."""

    estimates_camera_motion = False
    class_names: tuple[str, ...] = ()  # what `Detections.class_indices` refer to

    def __init__(self, model: Model, area: Area | None = None) -> None:
        self.model, self.area = model, area
        # The cache key covers this package's source code, and not a user's.
        is_packaged = type(self).__module__.startswith("mvbev.families.")
        self.is_cacheable = not model.check_user_code() and is_packaged

    @abc.abstractmethod
    def detect(self, steps: Iterable[Step]) -> Iterator[Detections]:
        """Yields each step's detections that score `model.threshold` or more. It may read ahead.

        A lower threshold must only add rows, because evaluation filters cached detections.
        """

    def create_paper_association(self, options: TrackerOptions) -> AssociationStrategy:
        """Returns the strategy for `tracker="paper"`."""
        return (
            BoxAssociation(options=options) if self.model.is_aerial else PointAssociation(options)
        )


def get_aerial_image(
    step: Step, expected_shape: tuple[int, ...] | None
) -> UInt8[np.ndarray, "h w 3"]:
    """Validates `step`'s only image. `expected_shape` is that of the sequence's earlier images."""
    image = step.images[0]
    if len(step.images) > 1 or image.shape[2:] != (3,) or image.dtype != np.uint8:
        raise InputError(f"Frame {step.frame} must be one RGB image of uint8, for an aerial model.")
    if image.shape != (expected_shape or image.shape):
        raise InputError(
            f"Frame {step.frame} differs in size from those before: its shape is {image.shape}, "
            f"not {expected_shape}. Resize it."
        )
    return image


def open_detector(model: Model, area: Area | None, score_floor: float = 1) -> Detector:
    """It detects down to `score_floor`, or lower if `model`'s tracker needs that."""
    if not (model.is_aerial or area):
        raise InputError("A multi-view model needs an area, such as Area(x=(0, 8), y=(0, 6)).")
    min_score = min(compute_min_score(model.threshold, *_read_tracker_config(model)), score_floor)
    return model.family.load_detector_class()(dataclasses.replace(model, threshold=min_score), area)


def create_pipeline(detector: Detector, threshold: float) -> Pipeline:
    options, is_our_tracker = _read_tracker_config(detector.model)
    association = None if is_our_tracker else detector.create_paper_association(options)
    return Pipeline(threshold, detector.area, options, association)


def detect_steps(
    detector: Detector, steps: Iterable[Step], previous_time: float = -float("inf")
) -> Iterator[tuple[Step, Detections]]:
    """Pairs each step with its detections, although the detector reads ahead."""
    pending_steps = collections.deque[Step]()

    def enqueue_step(step: Step) -> Step:
        # Before the detector, whose state a rejected step must not change.
        nonlocal previous_time
        validate_time(step.time, previous_time)
        previous_time = step.time
        pending_steps.append(step)
        return step

    return ((pending_steps.popleft(), x) for x in detector.detect(map(enqueue_step, steps)))


def _read_tracker_config(model: Model) -> tuple[TrackerOptions, bool]:
    """Returns the options, and whether the tracker is ours."""
    options = TrackerOptions.from_dict(model.config.get("tracker_options", {}))
    return options, model.config["tracker"] == "ours"


class LiveTracker:
    """Takes steps in order, in constant memory. A multi-view model needs the floor's `area`."""

    def __init__(self, model: Model, area: Area | None = None) -> None:
        self._detector = open_detector(model, area)
        self._pipeline = create_pipeline(self._detector, model.threshold)

    def update(self, step: Step) -> Tracked:
        ((_, _, tracked),) = self.run([step])
        return tracked

    def run(self, steps: Iterable[Step]) -> Iterator[tuple[Step, Detections, Tracked]]:
        """Like `update` for each of `steps`, but reads ahead, to keep every device busy."""
        for step, detections in detect_steps(self._detector, steps, self._pipeline.tracker.time):
            yield step, detections, self._pipeline.update(step.time, detections)
