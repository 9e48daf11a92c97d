"""Training examples for the aerial network."""

import dataclasses

import cv2
import numpy as np
from jaxtyping import UInt8

from mvbev.families.aerial.degradation import degrade_images
from mvbev.families.aerial.loss import ClassifiedTargets
from mvbev.families.aerial.network import STRIDE
from mvbev.families.aerial.pasting import Paster, fill_boxes
from mvbev.geometry import oriented
from mvbev.geometry.boxes import get_centres, is_centre_in_image, make_boxes
from mvbev.models.losses import VehicleTargets
from mvbev.records import UNCERTAIN_ID
from mvbev.training.aerial_crops import Cropper, Frame, add_jitter, warp_crop

MISALIGNMENT_STD_PX = 0.4  # between a frame and the aligned previous frame
DROP_PREVIOUS_PROBABILITY = 0.2  # so that the network also learns to detect stationary vehicles
STILL_MOTION_PROBABILITY = 0.3  # that a still gets a previous frame, in which pasted vehicles move
PASTE_PROBABILITY = 0.6


class CropMaker(Cropper):
    """Samples the same crop from a frame and from the aligned previous frame."""

    def __call__(
        self, frame: Frame, rng: np.random.Generator
    ) -> tuple[UInt8[np.ndarray, "s s 3"], UInt8[np.ndarray, "s s 3"], VehicleTargets]:
        affine, color_transform = self._sample_transforms(frame, rng)
        size, roof = self.config.crop, self._sample_roof(frame, affine, rng)
        previous = image = warp_crop(frame.step.images[0], affine, size, color_transform, roof)
        if frame.previous is not None and rng.random() > DROP_PREVIOUS_PROBABILITY:
            jittered = add_jitter(affine, MISALIGNMENT_STD_PX, rng)
            previous = warp_crop(frame.previous, jittered, size, color_transform, roof)
        ids = np.sort(frame.labels.vehicles.ids)
        return image, previous, self._make_targets(frame.labels, affine, ids)


@dataclasses.dataclass(frozen=True)
class AugmentedCropMaker(Cropper):
    """Like `CropMaker`, with classes, unlabelled regions, pasted vehicles and degraded images."""

    class_names: tuple[str, ...]
    paster: Paster

    def __call__(
        self, frame: Frame, rng: np.random.Generator
    ) -> tuple[UInt8[np.ndarray, "s s 3"], UInt8[np.ndarray, "s s 3"], ClassifiedTargets]:
        size, (affine, color_transform) = self.config.crop, self._sample_transforms(frame, rng)
        roof = self._sample_roof(frame, affine, rng)
        previous = image = warp_crop(frame.step.images[0], affine, size, None, roof)
        is_still = frame.previous is None
        if rng.random() < (STILL_MOTION_PROBABILITY if is_still else 1 - DROP_PREVIOUS_PROBABILITY):
            source = frame.step.images[0] if frame.previous is None else frame.previous
            jittered = add_jitter(affine, MISALIGNMENT_STD_PX, rng)
            previous = warp_crop(source, jittered, size, None, roof)

        vehicles, classes = frame.labels.vehicles, list(frame.classes)
        boxes, shapes = oriented.transform_boxes(affine, vehicles.boxes, vehicles.shapes)
        # An image with no vehicle may have no road either.
        if len(boxes) and rng.random() < PASTE_PROBABILITY:
            occupied = np.zeros((size, size), np.uint8)
            if roof:
                occupied |= roof.warp(affine, size)[..., 3]
            is_near = (np.abs(get_centres(boxes) - size / 2) < size / 2 + boxes[:, 2:]).all(1)
            fill_boxes(occupied, get_centres(boxes[is_near]), shapes[is_near])
            count = rng.poisson(self.config.pasted_vehicles / PASTE_PROBABILITY)
            zoom = float(np.linalg.norm(affine[:, 0]))
            for centre, shape, class_name in self.paster.paste_vehicles(
                image, previous, occupied, count, zoom, rng
            ):
                box = make_boxes(centre[None], oriented.compute_hull_sizes(shape[None]))
                boxes, shapes = np.r_[boxes, box], np.r_[shapes, [shape]]
                classes.append(class_name)

        images = [image] if previous is image else [image, previous]
        if color_transform is not None:
            images = degrade_images([cv2.transform(x, color_transform) for x in images], rng)
        return images[0], images[-1], self._make_classified_targets(frame, boxes, shapes, classes)

    def _make_classified_targets(
        self, frame: Frame, boxes: oriented.Boxes, shapes: oriented.Shapes, classes: list[str]
    ) -> ClassifiedTargets:
        """The arrays have `frame`'s vehicles in the crop's pixels, and then the pasted ones."""
        size, padding = self.config.crop, (0, len(boxes) - len(frame.classes))
        is_uncertain = np.pad(frame.labels.vehicles.ids == UNCERTAIN_ID, padding)
        rows = np.flatnonzero(is_centre_in_image(boxes, [size] * 2) & ~is_uncertain)
        rows, surplus_rows = np.split(rows, [self.max_vehicles])
        is_uncertain[surplus_rows] = True
        unlabelled = np.zeros((size // STRIDE,) * 2, np.uint8)
        fill_boxes(
            unlabelled,
            get_centres(boxes[is_uncertain]) / STRIDE,
            shapes[is_uncertain] / [1, STRIDE, STRIDE],
        )
        indices = {name: index for index, name in enumerate(self.class_names)}

        def pad_rows(values: np.ndarray, fill_value: np.generic) -> np.ndarray:
            result = np.full((self.max_vehicles, *values.shape[1:]), fill_value)
            result[: len(rows)] = values[rows]
            return result

        targets = VehicleTargets(
            np.arange(self.max_vehicles) < len(rows),
            pad_rows(boxes, np.float32(1)),
            pad_rows(shapes, np.float32(1)),
            pad_rows(np.pad(frame.labels.directed, padding), np.False_),
        )
        class_indices = np.array([indices.get(name, -1) for name in classes])
        return ClassifiedTargets(targets, pad_rows(class_indices, np.int32(-1)), unlabelled == 0)
