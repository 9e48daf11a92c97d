"""Point-in-polygon tests and point-to-line distances."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool, Float

Points = Float[np.ndarray, "*_n 2"]


def is_inside_polygons(points: Points, polygons: Iterable[Points]) -> Bool[np.ndarray, "n"]:
    """Returns whether each of `points` is in any of `polygons`, by the even-odd rule."""
    is_inside = np.zeros(points.shape[:-1], bool)
    for polygon in polygons:
        is_odd = np.zeros_like(is_inside)
        for start, end in zip(polygon, np.roll(polygon, 1, 0), strict=True):
            straddles = (start[1] > points[..., 1]) != (end[1] > points[..., 1])
            is_odd ^= straddles & (
                (compute_signed_distance(start, end, points) > 0) == (end[1] > start[1])
            )
        is_inside |= is_odd
    return is_inside


def compute_signed_distance(start: Points, end: Points, points: Points) -> Float[np.ndarray, "n"]:
    """Returns the distances to the line from `start` to `end`: positive on its left, if y is up."""
    direction, offsets = end - start, points - start
    cross = direction[..., 0] * offsets[..., 1] - direction[..., 1] * offsets[..., 0]
    return cross / np.linalg.norm(direction, axis=-1).clip(1e-12)
