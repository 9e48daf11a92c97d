"""Copy-paste augmentation, which draws each class equally often."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from mvbev.families.aerial.rendered_vehicles import RENDERERS
from mvbev.geometry import oriented
from mvbev.geometry.boxes import get_centres
from mvbev.records import UNCERTAIN_ID, UNKNOWN_ID
from mvbev.training.aerial_crops import Frame

MAX_SPRITE_COUNT = 300  # per class: of cropped sprites, and of rendered ones
RENDERED_PROBABILITY = 0.4
MAX_TILT_DEGREES = 6  # beyond it, an axis-aligned label does not determine the outline
MAX_NARROW_BREADTH_M = 1.3  # a narrower vehicle does not fill its box
HEIGHT_M = 1.5  # of a shadow's caster
PLACEMENT_ATTEMPT_COUNT = 12

Image = UInt8[np.ndarray, "h w 3"]
Sprite = Float[np.ndarray, "breadth length 4"]  # premultiplied RGB, and alpha from 0 to 1


class PastedVehicle(NamedTuple):
    centre: Float[np.ndarray, "2"]
    shape: Float[np.ndarray, "3"]
    class_name: str


class Paster:
    def __init__(self, frames: Sequence[Frame], gsd: float, rng: np.random.Generator) -> None:
        self._gsd = gsd
        self._cropped: dict[str, list[Sprite]] = {}
        for class_name, frame, row in _find_sprite_labels(frames, rng):
            if len(sprites := self._cropped.setdefault(class_name, [])) < MAX_SPRITE_COUNT:
                sprites.append(_crop_sprite(frame, row, gsd))
        self._rendered = {
            name: [render(rng).resample(gsd, rng) for _ in range(MAX_SPRITE_COUNT)]
            for name, render in RENDERERS.items()
            if name in self._cropped
        }

    def paste_vehicles(
        self,
        image: Image,
        previous: Image,
        occupied: UInt8[np.ndarray, "h w"],
        count: int,
        zoom: float,
        rng: np.random.Generator,
    ) -> Iterator[PastedVehicle]:
        """Modifies all three arrays. If `previous` is not `image`, most vehicles move."""
        shadow = rng.normal(0, 0.7, 2) * rng.random() * HEIGHT_M * zoom / self._gsd
        shadow_opacity, traffic_heading = rng.uniform(0.1, 0.7), rng.uniform(0, 360)
        for _ in range(count if self._cropped else 0):
            class_name = str(rng.choice(sorted(self._cropped)))
            sprite = self._sample_sprite(class_name, rng)
            heading = traffic_heading + rng.normal(0, rng.choice([4, 90]))
            size = zoom * rng.uniform([0.85, 0.9], [1.2, 1.1]) * sprite.shape[1::-1]
            shape = np.r_[heading % 360, size]
            if (centre := _find_free_centre(image, occupied, shape, rng)) is None:
                continue
            fill_boxes(occupied, centre[None], shape[None])
            _draw_sprite(image, sprite, centre, shape, shadow, shadow_opacity)
            if previous is not image:
                distance = max(rng.uniform(-3, 7), 0) / self._gsd
                start = centre - distance * oriented.make_unit_vectors(shape[0])
                _draw_sprite(previous, sprite, start, shape, shadow, shadow_opacity)
            yield PastedVehicle(centre, shape, class_name)

    def _sample_sprite(self, class_name: str, rng: np.random.Generator) -> Sprite:
        is_rendered = class_name in self._rendered and rng.random() < RENDERED_PROBABILITY
        sprites = (self._rendered if is_rendered else self._cropped)[class_name]
        sprite = sprites[rng.integers(len(sprites))][:: rng.choice([-1, 1])]
        gains = np.array([*[rng.uniform(0.7, 1.15)] * 3, 1], np.float32)
        return np.ascontiguousarray(sprite[..., [*rng.permutation(3), 3]] * gains)


def fill_boxes(
    mask: UInt8[np.ndarray, "h w"], centres: Float[np.ndarray, "n 2"], shapes: oriented.Shapes
) -> None:
    """Sets `mask` to 1 inside the oriented boxes."""
    for corners in oriented.compute_corners(centres, shapes):
        cv2.fillConvexPoly(mask, corners.round().astype(np.int32), 1)


def _find_sprite_labels(
    frames: Sequence[Frame], rng: np.random.Generator
) -> Iterator[tuple[str, Frame, int]]:
    """Yields each vehicle once, if it is inside its image and its outline is known."""
    used_tracks = set()
    for frame in (frames[index] for index in rng.permutation(len(frames))):
        if frame.step.labels is None:  # model-labelled by self-training
            continue
        labels, (_, boxes, shapes) = frame.step.labels.rows(), frame.labels.vehicles
        is_aligned = np.abs((shapes[:, 0] + 45) % 90 - 45) < MAX_TILT_DEGREES
        is_usable = is_aligned | frame.labels.directed | np.isfinite(labels["heading"])
        is_usable &= (boxes[:, :2] > 1).all(1) & (labels["ids"] != UNCERTAIN_ID)
        is_usable &= (boxes[:, :2] + boxes[:, 2:] + 2 < frame.step.images[0].shape[1::-1]).all(1)
        for row in np.flatnonzero(is_usable & (shapes[:, 1:] >= 3).all(1)).tolist():
            track = frame.sequence, labels["ids"][row]
            if track[1] == UNKNOWN_ID or track not in used_tracks:
                used_tracks.add(track)
                if frame.classes[row] or not any(frame.classes):
                    yield frame.classes[row], frame, row


def _crop_sprite(frame: Frame, row: int, gsd: float) -> Sprite:
    _, boxes, shapes = frame.labels.vehicles
    margin, axes = 3, oriented.make_unit_vectors(shapes[row, 0] + np.array([0, 90]))
    size = shapes[row, 1:].round().astype(int) + 2 * margin
    affine = np.c_[axes, (size - 1) / 2 - axes @ get_centres(boxes[row])]
    patch = cv2.warpAffine(frame.step.images[0], affine, size.tolist(), flags=cv2.INTER_CUBIC)
    colors = patch[margin:-margin, margin:-margin].astype(np.float32)
    # A rectangle with rounded corners and soft edges.
    y, x = (np.minimum(np.arange(n), np.arange(n)[::-1]) + 0.5 for n in colors.shape[:2])
    radius = 0.25 * min(colors.shape[:2]) + 1
    alpha = radius + 0.2 - np.hypot((radius - x).clip(0), (radius - y[:, None]).clip(0))
    alpha = alpha.clip(0, 1)
    if shapes[row, 2] * gsd < MAX_NARROW_BREADTH_M:
        road_color = np.median(np.r_[patch[0], patch[-1], patch[:, 0], patch[:, -1]], 0)
        alpha *= (np.abs(colors - road_color).max(-1) / 30).clip(0, 1)
    return np.dstack([colors * alpha[..., None], alpha]).astype(np.float32)


def _find_free_centre(
    image: Image, occupied: UInt8[np.ndarray, "h w"], shape: np.ndarray, rng: np.random.Generator
) -> Float[np.ndarray, "2"] | None:
    """Returns the unoccupied candidate that looks most like a road: uniform and gray."""
    centres = rng.uniform(0, len(image) - 1, (PLACEMENT_ATTEMPT_COUNT, 2))
    grid = np.stack(np.meshgrid(np.linspace(-0.5, 0.5, 15), [-0.5, 0, 0.5]), -1).reshape(-1, 2)
    offsets = grid * shape[1:] @ oriented.make_unit_vectors(shape[0] + np.array([0, 90]))
    x, y = np.moveaxis((centres[:, None] + offsets).astype(int).clip(0, len(image) - 1), -1, 0)
    costs = image[y, x].std(1).mean(1) + image[y, x].std(2).mean(1)
    costs[occupied[y, x].any(1)] = np.inf
    return centres[costs.argmin()] if np.isfinite(costs.min()) else None


def _draw_sprite(
    image: Image,
    sprite: Sprite,
    centre: np.ndarray,
    shape: np.ndarray,
    shadow: Float[np.ndarray, "2"],
    shadow_opacity: float,
) -> None:
    extent = oriented.compute_hull_sizes(shape[None])[0] / 2 + np.abs(shadow) + 2
    (left, top), (right, bottom) = np.array([centre - extent, centre + extent], int).clip(0)
    if not (region := image[top:bottom, left:right]).size:
        return
    size = np.array(sprite.shape[1::-1])
    linear = oriented.make_unit_vectors(shape[0] + np.array([0, 90])).T * shape[1:] / size
    affine = np.c_[linear, centre - [left, top] - linear @ (size - 1) / 2]
    layer = cv2.warpAffine(sprite, affine, region.shape[1::-1])
    # The shadow is the silhouette, swept along `shadow`.
    radius = int(np.abs(shadow).max()) + 1
    kernel = np.zeros((2 * radius + 1,) * 2, np.uint8)
    cv2.line(kernel, (radius, radius), (radius - shadow).round().astype(int).tolist(), 1)
    alpha = np.ascontiguousarray(layer[..., 3])
    transmission = (1 - shadow_opacity * cv2.blur(cv2.dilate(alpha, kernel), (2, 2))) * (1 - alpha)
    region[:] = (region * transmission[..., None] + layer[..., :3]).clip(0, 255)
