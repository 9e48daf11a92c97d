"""Hard negatives: rendered roofs, whose dormers and skylights have the size of a car."""

import functools
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from mvbev.geometry import oriented
from mvbev.geometry.boxes import get_centres

SPRITE_COUNT = 400
SPRITE_GSD, SUPERSAMPLING = 0.12, 2  # metres per pixel
MAX_SHADOW_M = 3
PLACEMENT_ATTEMPT_COUNT = 20


class Roof(NamedTuple):
    sprite: UInt8[np.ndarray, "h w 4"]  # premultiplied RGBA
    image_from_sprite: Float[np.ndarray, "3 3"]

    def warp(self, affine: Float[np.ndarray, "2 3"], size: int) -> UInt8[np.ndarray, "s s 4"]:
        """`affine` maps the image to the crop."""
        return np.asarray(cv2.warpAffine(self.sprite, affine @ self.image_from_sprite, (size,) * 2))


def sample_roof(
    centres: Float[np.ndarray, "attempts 2"],
    vehicle_boxes: oriented.Boxes,
    gsd: float,
    rng: np.random.Generator,
) -> Roof | None:
    """Returns a roof at the first of `centres` where it covers no vehicle. Units are pixels."""
    sprite, scale = render_roof(int(rng.integers(SPRITE_COUNT))), SPRITE_GSD / gsd
    size, radii = np.array(sprite.shape[1::-1]), vehicle_boxes[:, 2:].max(1, keepdims=True) / 2
    for centre in centres:
        axes = oriented.make_unit_vectors(rng.uniform(0, 360) + np.array([0, 90])).T
        offsets = (get_centres(vehicle_boxes) - centre) @ axes
        if not (np.abs(offsets) < scale * size / 2 + radii).all(1).any():
            affine = np.c_[scale * axes, centre - scale * axes @ size / 2]
            return Roof(sprite, np.r_[affine, [[0, 0, 1]]])
    return None


@functools.cache
def render_roof(seed: int) -> UInt8[np.ndarray, "h w 4"]:
    """Returns a gabled or flat roof with rows of fixtures, and its shadow."""
    rng = np.random.default_rng(seed)
    size, sun = rng.uniform([14, 8], [34, 15]), rng.uniform(-1, 1, 2)
    extent, pixels_per_m = size + 2 * MAX_SHADOW_M * np.abs(sun), SUPERSAMPLING / SPRITE_GSD
    canvas = np.zeros((*(extent[::-1] * pixels_per_m).astype(int), 4), np.float32)

    def draw_box(
        centre: np.ndarray, sides: np.ndarray, color: np.ndarray, alpha: float = 1
    ) -> None:
        corners = (centre + extent / 2 + np.outer([-0.5, 0.5], sides)) * pixels_per_m
        (left, top), (right, bottom) = corners.round().astype(int).clip(0)
        region = canvas[top:bottom, left:right]
        region += alpha * (np.r_[color, 255] - region)

    def draw_block(centre: np.ndarray, sides: np.ndarray, color: np.ndarray, height: float) -> None:
        shadow = height * sun
        draw_box(centre + shadow / 2, sides + np.abs(shadow), np.array([5, 8, 15]), shadow_opacity)
        draw_box(centre, sides, color)

    shadow_opacity, is_gabled = rng.uniform(0.3, 0.85), rng.random() < 0.7
    color = _sample_roof_color(rng, 0.6 if is_gabled else 0.1)
    draw_block(np.zeros(2), size, color, MAX_SHADOW_M)
    inset = (size * [0, 0.25], size * [1, 0.5]) if is_gabled else (np.zeros(2), size - 0.8)
    draw_box(*inset, color * rng.uniform(0.55, 1.15))
    for y in size[1] * (np.array([-0.27, 0.27, 0]) + rng.uniform(-0.08, 0.08, 3)):
        # The middle row has chimneys and skylights, and the others dormers.
        sides = rng.uniform(1, [4.5, 3.5]) * (0.45 if abs(y) < 0.1 * size[1] else 1)
        paint, height = _sample_roof_color(rng, 0.2), rng.uniform(0, 1.3)
        # A second face: a dormer's window, or the shaded half of its own roof.
        fraction = rng.permutation([1, rng.choice([0, 0.2, 0.5])])
        face_offset, face_gain = rng.choice([-1, 1]) * (1 - fraction) / 2, rng.uniform(0.2, 1.1)
        end = (size[0] - sides[0]) / 2 - 0.5
        for x in np.arange(-end + rng.random(), end, sides[0] + rng.uniform(0.6, 5)):
            if rng.random() < 0.8:
                centre = np.array([x, y])
                draw_block(centre, sides, paint, height)
                draw_box(centre + face_offset * sides, fraction * sides, face_gain * paint)

    shape = (extent / SPRITE_GSD).astype(int).tolist()
    sprite = cv2.resize(canvas, shape, interpolation=cv2.INTER_AREA)
    for noise_shape in ((4, 8), (1, shape[0]), shape[::-1]):  # stains, rows of tiles, grain
        gains = rng.normal(1, rng.uniform(0.01, 0.07), noise_shape)
        sprite[..., :3] *= cv2.resize(gains, shape)[..., None]
    return cv2.GaussianBlur(sprite, (5, 5), rng.uniform(0.3, 1)).clip(0, 255).astype(np.uint8)


def _sample_roof_color(rng: np.random.Generator, tile_probability: float) -> np.ndarray:
    if rng.random() < tile_probability:
        return rng.uniform(90, 220) * (1 - rng.uniform(0.3, 1) * np.array([0, 0.42, 0.55]))
    return rng.uniform(50, 235) * rng.uniform(0.92, 1.08, 3)
