"""Oriented boxes. Each is an axis-aligned box, which defines its centre, and a shape.

A shape is heading, length, breadth. Headings are in degrees, clockwise from +x with y down.
"""

import numpy as np
from jaxtyping import Bool, Float

from mvbev.geometry.boxes import get_centres, make_boxes

Boxes = Float[np.ndarray, "n 4"]
Shapes = Float[np.ndarray, "n 3"]


def make_unit_vectors(headings: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n 2"]:
    return np.stack([np.cos(np.radians(headings)), np.sin(np.radians(headings))], -1)


def compute_headings(directions: Float[np.ndarray, "*n 2"]) -> Float[np.ndarray, "*n"]:
    return np.degrees(np.arctan2(directions[..., 1], directions[..., 0])) % 360


def compute_angle_difference(
    a: Float[np.ndarray, "*#n"], b: Float[np.ndarray, "*#n"]
) -> Float[np.ndarray, "*n"]:
    """Returns the absolute difference of headings, from 0 to 180 degrees."""
    return np.abs((a - b + 180) % 360 - 180)


def compute_corners(
    centres: Float[np.ndarray, "n 2"], shapes: Shapes
) -> Float[np.ndarray, "n 4 2"]:
    """Returns the corners in clockwise order, starting with the two at the front."""
    axes = make_unit_vectors(shapes[:, :1] + [0, 90]) * shapes[:, 1:, None] / 2
    return centres[:, None] + np.array([[1, -1], [1, 1], [-1, 1], [-1, -1]]) @ axes


def compute_hull_sizes(shapes: Shapes) -> Float[np.ndarray, "n 2"]:
    projections = np.abs(make_unit_vectors(shapes[:, 0]))
    return projections * shapes[:, 1:2] + projections[:, ::-1] * shapes[:, 2:]


def transform_boxes(
    affine: Float[np.ndarray, "2 3"], boxes: Boxes, shapes: Shapes
) -> tuple[Boxes, Shapes]:
    """Applies `affine`, a similarity transform that may mirror, to `boxes` and `shapes`."""
    linear, scale = affine[:, :2], np.linalg.norm(affine[:, 0])
    new_shapes = np.c_[
        compute_headings(make_unit_vectors(shapes[:, 0]) @ linear.T), shapes[:, 1:] * scale
    ]
    # A box may differ from its shape's hull. Flips and 90-degree rotations preserve the residual.
    residual = (boxes[:, 2:] - compute_hull_sizes(shapes)) @ (linear.T**2 / scale)
    return make_boxes(
        get_centres(boxes) @ linear.T + affine[:, 2], compute_hull_sizes(new_shapes) + residual
    ), new_shapes


def suppress_duplicates(
    centres: Float[np.ndarray, "n 2"], shapes: Shapes, scores: Float[np.ndarray, "n"]
) -> Bool[np.ndarray, "n"]:
    """Returns a keep mask. If a box contains another's centre, the lower score is suppressed."""
    offsets, half_sizes = centres - centres[:, None], shapes[:, None, 1:] / 2
    contains = (
        np.abs(offsets @ make_unit_vectors(shapes[:, :1] + [0, 90]).swapaxes(1, 2)) < half_sizes
    ).all(-1)
    return ~((contains | contains.T) & (scores[:, None] > scores)).any(0)


def compute_oriented_iou(
    a: Boxes, a_shapes: Shapes, b: Boxes, b_shapes: Shapes
) -> Float[np.ndarray, "n"]:
    """Returns the row-wise IoU. The outline of `a`, clamped to `b`, encloses the intersection."""
    b_axes, half_sizes = (
        make_unit_vectors(b_shapes[:, :1] + [0, 90]),
        b_shapes[:, None, None, 1:] / 2,
    )
    starts = (compute_corners(get_centres(a) - get_centres(b), a_shapes) @ b_axes.swapaxes(1, 2))[
        :, :, None
    ]
    edges = np.roll(starts, -1, 1) - starts
    # Clamping adds a vertex only where an edge crosses the line through a side of `b`.
    crossings = (half_sizes * [[-1], [1]] - starts) / np.where(edges == 0, 1, edges)
    fractions = np.sort(np.pad(crossings.reshape(-1, 4, 4).clip(0, 1), [(0, 0), (0, 0), (1, 0)]))
    x, y = (
        (starts + fractions[..., None] * edges).clip(-half_sizes, half_sizes).reshape(-1, 20, 2).T
    )
    intersection = np.abs((x * np.roll(y, -1, 0) - y * np.roll(x, -1, 0)).sum(0)) / 2
    return intersection / (a_shapes[:, 1:].prod(1) + b_shapes[:, 1:].prod(1) - intersection).clip(
        1e-12
    )
