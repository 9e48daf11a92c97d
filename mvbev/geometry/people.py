"""Projection of standing people into a camera."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from mvbev.geometry.boxes import compute_iou
from mvbev.geometry.cameras import Camera

PERSON_HEIGHT_M, PERSON_WIDTH_M = 1.75, 0.55
# The feet, chest and top of the head, for a person of PERSON_HEIGHT_M.
DISC_HEIGHT_RATIOS, DISC_RADII_M = (0, 0.75, 1), (0.12, 0.28, 0.06)


def project_person_boxes(
    camera: Camera, positions: Float[np.ndarray, "n 2"], height: float = PERSON_HEIGHT_M
) -> tuple[Float[np.ndarray, "n 4"], Bool[np.ndarray, "n"]]:
    """Returns unclipped boxes, and whether over 40% of each is inside the image."""
    radial = positions - camera.centre[:2]
    radial /= np.linalg.norm(radial, axis=1, keepdims=True).clip(1e-6)
    lateral = radial[:, ::-1] * [1, -1]
    outline = [  # toes, top of the head, and both arms
        (-0.1 * radial, 0),
        (0 * radial, height),
        (PERSON_WIDTH_M / 2 * lateral, 1),
        (-PERSON_WIDTH_M / 2 * lateral, 1),
    ]
    points = [np.c_[positions + shift, np.full(len(radial), z)] for shift, z in outline]
    pixels, is_valid = camera.project_unbounded(np.stack(points))
    low, high = pixels.min(0), pixels.max(0)
    visible_area = np.diff(np.stack([low, high]).clip(*camera.window), axis=0)[0].prod(1)
    return np.c_[low, high - low], is_valid.all(0) & (visible_area > 0.4 * (high - low).prod(1))


def is_occluded(
    boxes: Float[np.ndarray, "n 4"], is_occluder: Bool[np.ndarray, "n"], overlap: float
) -> Bool[np.ndarray, "n"]:
    """Returns whether each box has an IoU above `overlap` with a taller, so nearer, occluder."""
    is_nearer = boxes[:, 3] > boxes[:, None, 3]
    return ((compute_iou(boxes[:, None], boxes) > overlap) & is_nearer & is_occluder).any(1)


def unproject_to_floor(
    camera: Camera, pixels: Float[np.ndarray, "n 2"]
) -> Float[np.ndarray, "n 2"]:
    rays = camera.compute_rays(pixels)
    return camera.centre[:2] - camera.centre[2] * rays[:, :2] / rays[:, 2:]


class BodyProjection(NamedTuple):
    edges: Float[np.ndarray, "n 4"]  # left, top, right, bottom; not clipped to the image
    jacobians: Float[np.ndarray, "n 4 3"]  # of `edges`, by x, y and height
    sizes_px: Float[np.ndarray, "n"]  # of the height, if it were not foreshortened
    is_valid: Bool[np.ndarray, "n"]


def project_bodies(camera: Camera, bodies: Float[np.ndarray, "n 3"]) -> BodyProjection:
    """Returns the hull of three horizontal discs for each x, y and height, from any direction."""
    step_m, heights = 0.01, bodies[:, 2].clip(0.3)
    scales = np.c_[np.ones((3, 2)), DISC_HEIGHT_RATIOS]
    centres = bodies[:, None] * scales
    pixels, is_valid = camera.project_unbounded(centres[:, :, None] + step_m * np.eye(4, 3, -1))
    gradients = (pixels[:, :, 1:] - pixels[:, :, :1]).swapaxes(2, 3) / step_m  # n, disc, axis, xyz
    radii = np.sqrt(heights / PERSON_HEIGHT_M)[:, None] * DISC_RADII_M
    radii_px = radii[..., None] * np.hypot(gradients[..., 0], gradients[..., 1])
    # An outward distance is largest at the disc that defines the edge.
    signs, axes = np.array([-1, -1, 1, 1]), [0, 1, 0, 1]
    distances = signs * pixels[:, :, 0, axes] + radii_px[..., axes]
    index = np.arange(len(bodies))[:, None], distances.argmax(1), axes
    depth_row = camera.camera_from_world[2]
    depths = (centres[:, 1] @ depth_row[:3] + depth_row[3]).clip(0.1)
    log_radius_gradients = np.c_[-depth_row[:2] / depths[:, None], 0.5 / heights]
    jacobians = gradients[index] * scales[index[1]]
    jacobians += (signs * radii_px[index])[..., None] * log_radius_gradients[:, None]
    sizes_px = heights * np.linalg.norm(gradients[:, 1], axis=2).min(1)
    return BodyProjection(signs * distances.max(1), jacobians, sizes_px, is_valid.all((1, 2)))


def locate_bodies(
    camera: Camera, boxes: Float[np.ndarray, "n 4"], heights: Float[np.ndarray, "n"]
) -> Float[np.ndarray, "n 2"]:
    """Returns the approximate floor positions of people of `heights` who fill `boxes`."""
    pixels = boxes[:, :2] + boxes[:, 2:] * np.array([[[0.5, 0]], [[0.5, 0.5]], [[0.5, 1]]])
    top_rays, rays, bottom_rays = camera.compute_rays(pixels)
    angles, slopes = np.linalg.norm(top_rays - bottom_rays, axis=1), -rays[:, 2]
    extents = heights * np.hypot(*rays[:, :2].T) + PERSON_WIDTH_M / 2 * np.abs(slopes)
    # Least squares of two conditions: the box's centre is at half the height, which fails for a
    # low camera, and its angle spans the body, which fails from above.
    distances = slopes * (camera.centre[2] - heights / 2) + angles * extents
    distances /= (slopes**2 + angles**2).clip(1e-9)
    return camera.centre[:2] + distances[:, None] * rays[:, :2]
