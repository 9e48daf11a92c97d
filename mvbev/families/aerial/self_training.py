"""Labels unlabelled images with the model that a run starts from."""

import dataclasses

import numpy as np

from mvbev.families.aerial.detector import AerialDetector
from mvbev.geometry.boxes import get_centres
from mvbev.model_file import Model
from mvbev.records import UNCERTAIN_ID, UNKNOWN_ID, Detections, Step, Vehicles
from mvbev.training.aerial_crops import Frame
from mvbev.training.derived_shapes import OrientedLabels

# A detection between these scores is neither a positive nor a negative.
MIN_UNCERTAIN_SCORE, MIN_POSITIVE_SCORE = 0.2, 0.5
MAX_DISTANCE_PX = 6  # between the two detections of one vehicle


def label_step(model: Model, step: Step, sequence: str) -> Frame:
    """A positive must be confident both in the image and in its rotation by 180 degrees."""
    model = dataclasses.replace(model, threshold=MIN_UNCERTAIN_SCORE)
    image = step.images[0]

    def detect_vehicles(image: np.ndarray) -> Detections:
        return next(AerialDetector(model).detect([dataclasses.replace(step, images=(image,))]))

    detections, rotated = detect_vehicles(image), detect_vehicles(image[::-1, ::-1])
    assert detections.shapes is not None
    confident_boxes = rotated.places[rotated.scores >= MIN_POSITIVE_SCORE]
    centres = np.subtract(image.shape[1::-1], 1) - get_centres(confident_boxes)
    distances = np.linalg.norm(get_centres(detections.places)[:, None] - centres, axis=2)
    is_positive = (detections.scores >= MIN_POSITIVE_SCORE) & (distances < MAX_DISTANCE_PX).any(1)
    ids = np.where(is_positive, UNKNOWN_ID, UNCERTAIN_ID)
    labels = OrientedLabels(
        Vehicles(ids, detections.places, detections.shapes), np.zeros(len(ids), bool)
    )
    # No classes, because training on them would reinforce the model's confusions.
    return Frame(step, labels, None, sequence, ("",) * len(ids))
