"""Estimates oriented boxes from axis-aligned labels. Used for training, never for scoring."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from mvbev.geometry import oriented
from mvbev.geometry.boxes import get_centres
from mvbev.records import UNKNOWN_ID, Step, Vehicles
from mvbev.tracking.camera_motion import MotionExtrapolator, estimate_camera_motion, make_homography

CAR_ASPECT_RATIO = 2.4  # length / breadth
MOTION_WINDOW_STEPS = 2  # half-width of the window in which motion is measured
MIN_SPEED = 0.08  # box lengths per step; below it, label noise dominates the direction


class OrientedLabels(NamedTuple):
    vehicles: Vehicles  # with no NaN in `shapes`
    directed: Bool[np.ndarray, "vehicles"]  # if False, the heading is known modulo 180 degrees


def complete_shapes(steps: Sequence[Step]) -> list[OrientedLabels]:
    """Fills in the missing shapes in the labelled `steps` of one sequence.

    A vehicle that moves gets its direction of motion as heading. A stationary one gets only an
    axis.
    """
    labels = [step.labels for step in steps if isinstance(step.labels, Vehicles)]
    ids, boxes, shapes = map(np.concatenate, zip(*labels, strict=True))
    ids = np.where(ids == UNKNOWN_ID, ids.max(initial=0) + 1 + np.arange(len(ids)), ids)
    counts, directed = [len(vehicles.ids) for vehicles in labels], shapes[:, 0] >= 0
    if (is_missing := np.isnan(shapes[:, 0])).any():
        grays = [cv2.cvtColor(step.images[0], cv2.COLOR_RGB2GRAY) for step in steps]
        step_indices = np.arange(len(steps)).repeat(counts)
        first_from_image = _accumulate_camera_motion(steps)[step_indices]
        positions = (first_from_image[:, :, :2] @ get_centres(boxes)[..., None])[
            ..., 0
        ] + first_from_image[:, :, 2]
        headings = np.full(len(ids), np.nan)
        for rows in (np.flatnonzero(ids == track_id) for track_id in np.unique(ids)):
            headings[rows] = _estimate_track_headings(
                step_indices[rows], positions[rows], boxes[rows, 2:].max()
            )
        headings -= oriented.compute_headings(first_from_image[:, :, 0])
        has_moved = np.isfinite(headings)
        headings[~has_moved] = [
            _estimate_axis(grays[step_indices[row]], boxes[row])
            for row in np.flatnonzero(~has_moved)
        ]
        derived = np.c_[headings % 360, _estimate_sizes(boxes[:, 2:], headings)]
        shapes, directed = (
            np.where(is_missing[:, None], derived, shapes),
            directed | (has_moved & is_missing),
        )
    return [
        OrientedLabels(Vehicles(ids[rows], boxes[rows], shapes[rows]), directed[rows])
        for rows in np.split(np.arange(len(ids)), np.cumsum(counts)[:-1])
    ]


def _accumulate_camera_motion(steps: Sequence[Step]) -> Float[np.ndarray, "steps 2 3"]:
    """Returns the affine transform from each image's pixels to the first image's."""
    first_from_image, extrapolator = [np.eye(3)], MotionExtrapolator()
    for previous, current in itertools.pairwise(step.images[0] for step in steps):
        motion = extrapolator.fill_motion(estimate_camera_motion(current, previous))
        first_from_image.append(first_from_image[-1] @ make_homography(motion))
    return np.array(first_from_image)[:, :2]


def _estimate_track_headings(
    step_indices: Float[np.ndarray, "n"], positions: Float[np.ndarray, "n 2"], length: float
) -> Float[np.ndarray, "n"]:
    """Returns directions of motion, interpolated over stops. NaN if the track never moves."""
    rows = np.arange(len(step_indices))
    first, last = (
        (rows - MOTION_WINDOW_STEPS).clip(0),
        (rows + MOTION_WINDOW_STEPS).clip(max=rows[-1]),
    )
    displacements = positions[last] - positions[first]
    distances = np.linalg.norm(displacements, axis=1)
    is_moving = distances > MIN_SPEED * length * (step_indices[last] - step_indices[first])
    if not is_moving.any() or np.linalg.norm(np.ptp(positions, axis=0)) < length:
        return np.full(len(rows), np.nan)
    headings = np.unwrap(oriented.compute_headings(displacements[is_moving]), period=360)
    return np.interp(step_indices, step_indices[is_moving], headings)


def _estimate_axis(gray: UInt8[np.ndarray, "h w"], box: Float[np.ndarray, "4"]) -> float:
    """Returns the axis angle: magnitude from `box`'s aspect ratio, sign from image gradients."""
    width, height = box[2:]
    tilt = np.degrees(
        np.arctan2(CAR_ASPECT_RATIO * height - width, CAR_ASPECT_RATIO * width - height)
    ).clip(0, 90)
    size = np.maximum(0.8 * box[2:], 2).astype(int).tolist()
    gradient_y, gradient_x = np.gradient(
        cv2.getRectSubPix(gray, size, get_centres(box).tolist()).astype(float)
    )
    # Normalized, so that one strong edge, such as a windscreen's, does not dominate.
    votes = gradient_y * gradient_x / (np.hypot(gradient_y, gradient_x) + 2) ** 2
    return tilt if votes.sum() < 0 else -tilt


def _estimate_sizes(
    hull_sizes: Float[np.ndarray, "n 2"], headings: Float[np.ndarray, "n"]
) -> Float[np.ndarray, "n 2"]:
    """Returns length and breadth. Near 45 degrees, their difference comes from a prior."""
    cos, sin = np.abs(oriented.make_unit_vectors(headings)).T
    total, anisotropy = hull_sizes.sum(1) / (cos + sin), cos - sin
    prior = total - 2 * np.median(total) / (1 + CAR_ASPECT_RATIO)
    difference = (anisotropy * (hull_sizes[:, 0] - hull_sizes[:, 1]) + 0.1 * prior) / (
        anisotropy**2 + 0.1
    )
    return (total[:, None] + difference.clip(0, 0.8 * total)[:, None] * [1, -1]) / 2
