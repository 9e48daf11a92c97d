"""Axis-aligned boxes as left, top, width, height, in NumPy or JAX."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from mvbev.geometry.cameras import Array


def get_centres(boxes: Float[Array, "*n 4"]) -> Float[Array, "*n 2"]:
    return boxes[..., :2] + boxes[..., 2:] / 2


def make_boxes(centres: Float[Array, "*n 2"], sizes: Float[Array, "*n 2"]) -> Float[Array, "*n 4"]:
    return centres.__array_namespace__().concat([centres - sizes / 2, sizes], axis=-1)


def is_centre_in_image(
    boxes: Float[np.ndarray, "*n 4"], size: Sequence[int]
) -> Bool[np.ndarray, "*n"]:
    """Returns whether each box centre lies in an image of `size`: width, height."""
    return ((get_centres(boxes) >= -0.5) & (get_centres(boxes) < np.subtract(size, 0.5))).all(-1)


def compute_iou(a: Float[Array, "*#n 4"], b: Float[Array, "*#n 4"]) -> Float[Array, "*n"]:
    intersection, union, _ = _compute_areas(a, b)
    return intersection / union


def compute_giou(a: Float[Array, "*#n 4"], b: Float[Array, "*#n 4"]) -> Float[Array, "*n"]:
    """Returns the generalized IoU (Rezatofighi et al.), which tends to -1 for distant boxes."""
    intersection, union, hull = _compute_areas(a, b)
    return intersection / union - (hull - union) / hull


def _compute_areas(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """Returns the areas of the intersection, the union and the enclosing box."""
    xp = a.__array_namespace__()
    intersection, hull = 1, 1
    for axis in (0, 1):
        end = xp.minimum(a[..., axis] + a[..., axis + 2], b[..., axis] + b[..., axis + 2])
        overlap = end - xp.maximum(a[..., axis], b[..., axis])
        intersection, hull = (
            intersection * overlap.clip(0),
            hull * (a[..., axis + 2] + b[..., axis + 2] - overlap),
        )
    union = a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - intersection
    return intersection, union.clip(1e-12), xp.maximum(hull, 1e-12)
