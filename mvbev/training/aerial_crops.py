"""Crop sampling and target construction, shared by the aerial families."""

import dataclasses
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8
from ml_collections import ConfigDict

from mvbev.geometry import oriented
from mvbev.geometry.boxes import get_centres, is_centre_in_image
from mvbev.models.losses import VehicleTargets
from mvbev.models.resnet import PADDING_COLOR
from mvbev.records import Step
from mvbev.scenes.datasets import MODEL_GSD
from mvbev.training.augmentation import sample_color_transform, sample_linear_transform
from mvbev.training.derived_shapes import OrientedLabels
from mvbev.training.rendered_roofs import PLACEMENT_ATTEMPT_COUNT, Roof, sample_roof

VEHICLE_CROP_PROBABILITY = 0.7  # other crops are uniform over the image, to include background


class Frame(NamedTuple):
    step: Step
    labels: OrientedLabels
    previous: UInt8[np.ndarray, "h w 3"] | None = None  # the previous image, aligned with `step`'s
    sequence: str = ""
    classes: tuple[str, ...] = ()  # of each label; "" if unknown


@dataclasses.dataclass(frozen=True)
class Cropper:
    config: ConfigDict
    max_vehicles: int  # per example

    def _sample_transforms(
        self, frame: Frame, rng: np.random.Generator
    ) -> tuple[Float[np.ndarray, "2 3"], Float[np.ndarray, "3 4"] | None]:
        """Returns the affine transform from image to crop, and a color transform or None."""
        config, boxes = self.config, frame.labels.vehicles.boxes
        linear = sample_linear_transform(config.zoom, config.rotate, rng)
        if len(boxes) and rng.random() < VEHICLE_CROP_PROBABILITY:
            centre = rng.choice(get_centres(boxes)) + rng.uniform(-0.4, 0.4, 2) * config.crop
        else:
            centre = rng.uniform(0, frame.step.images[0].shape[1::-1])
        color_transform = sample_color_transform(rng) if config.recolour else None
        return np.c_[linear, config.crop / 2 - linear @ centre], color_transform

    def _sample_roof(
        self, frame: Frame, affine: Float[np.ndarray, "2 3"], rng: np.random.Generator
    ) -> Roof | None:
        """Returns a rendered roof for the crop that `affine` defines, or None."""
        probability = self.config.get("roof_probability")
        if not probability or rng.random() > probability:
            return None
        pixels = rng.uniform(0, self.config.crop, (PLACEMENT_ATTEMPT_COUNT, 2))
        centres = (pixels - affine[:, 2]) @ np.linalg.inv(affine[:, :2]).T
        gsd = self.config.get("gsd", MODEL_GSD)
        return sample_roof(centres, frame.labels.vehicles.boxes, gsd, rng)

    def _make_targets(
        self,
        labels: OrientedLabels,
        affine: Float[np.ndarray, "2 3"],
        ids: Int[np.ndarray, "vehicles"],
    ) -> VehicleTargets:
        boxes, shapes = oriented.transform_boxes(
            affine, labels.vehicles.boxes, labels.vehicles.shapes
        )
        rows = np.searchsorted(ids, labels.vehicles.ids)

        def pad_rows(values: np.ndarray, fill_value: np.generic) -> np.ndarray:
            result = np.full((self.max_vehicles, *values.shape[1:]), fill_value)
            result[rows] = values
            return result

        return VehicleTargets(
            pad_rows(is_centre_in_image(boxes, [self.config.crop] * 2), np.False_),
            pad_rows(boxes, np.float32(1)),
            pad_rows(shapes, np.float32(1)),
            pad_rows(labels.directed, np.False_),
        )


def add_jitter(
    affine: Float[np.ndarray, "2 3"], std_px: float, rng: np.random.Generator
) -> Float[np.ndarray, "2 3"]:
    return affine + np.c_[np.zeros((2, 2)), rng.normal(0, std_px, 2)]


def warp_crop(
    image: UInt8[np.ndarray, "h w 3"],
    affine: Float[np.ndarray, "2 3"],
    size: int,
    color_transform: Float[np.ndarray, "3 4"] | None,
    roof: Roof | None,
) -> UInt8[np.ndarray, "size size 3"]:
    crop = cv2.warpAffine(
        image, affine, (size, size), flags=cv2.INTER_CUBIC, borderValue=PADDING_COLOR
    )
    if roof:
        layer = roof.warp(affine, size)
        crop = cv2.add(cv2.multiply(crop, ~layer[..., [3] * 3], scale=1 / 255), layer[..., :3])
    return crop if color_transform is None else cv2.transform(crop, color_transform)
