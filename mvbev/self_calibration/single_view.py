"""Finds one camera's tilt, roll and height from the sizes of the people that it sees."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from mvbev.self_calibration.association import People
from mvbev.self_calibration.bundle_adjustment import (
    POSITION,
    ROTATION,
    TYPICAL_FOCAL_RATIO,
    adjust_bundle,
    update_lens,
)
from mvbev.self_calibration.views import View, thin_steps

FIELDS_OF_VIEW_DEG = (48, 72, 100)
TILTS_DEG, ROLLS_DEG = np.arange(0, 80, 2), np.arange(-18, 19, 6)
MAX_BOX_COUNT, MIN_BOX_COUNT = 300, 20
MAX_LOG_HEIGHT_ERROR, MAX_HEIGHT_ERROR_M = 0.25, 0.2
WALKING_SPEED_MPS, MIN_WALKING_SPEED_MPS = 1.1, 0.4


def list_poses(view: View, fields_of_view_deg: Sequence[float] = FIELDS_OF_VIEW_DEG) -> list[View]:
    """Returns `view` above the origin, facing along y, once for each lens that it may have."""
    if len(view.boxes) < MIN_BOX_COUNT:
        return []
    ratios = 0.5 / np.tan(np.radians(fields_of_view_deg) / 2) / TYPICAL_FOCAL_RATIO
    cameras = [update_lens(view.camera, np.log(ratio), 0) for ratio in ratios]
    return [
        _fit_pose(view.replace(camera=camera))
        for camera in ([view.camera] if view.is_lens_known else cameras)
    ]


def calibrate_single_view(view: View) -> View | None:
    """Selects the lens by the walking speeds, which a wrong focal length stretches in depth."""

    def compute_cost(candidate: View) -> float:
        speeds = np.hypot(*People.locate(candidate).velocities.T)[is_walking]
        log_speeds = np.log(speeds.clip(0.1) / WALKING_SPEED_MPS)
        log_ratio = np.log(candidate.camera.intrinsics[0, 0] / view.camera.intrinsics[0, 0])
        median = np.median(log_speeds) if len(speeds) else 0
        spread = np.abs(log_speeds - median).sum() / max(len(speeds), MAX_BOX_COUNT / 3)
        return spread + 0.1 * median**2 + 0.02 * log_ratio**2

    if not (candidates := list_poses(view, np.geomspace(25, 110, 14).tolist())):
        return None
    speeds = np.hypot(*People.locate(candidates[len(candidates) // 2]).velocities.T)
    is_walking = speeds > MIN_WALKING_SPEED_MPS
    best = min(candidates, key=compute_cost)
    return best if is_walking.sum() >= MIN_BOX_COUNT and has_consistent_heights(best) else None


def has_consistent_heights(view: View) -> bool:
    """Returns whether most boxes stand on the floor, with about the height of an adult."""
    heights_m = People.locate(view).states[:, 2]
    return bool(np.median(np.abs(heights_m - view.person_height_m)) < MAX_HEIGHT_ERROR_M)


def _fit_pose(view: View) -> View:
    """A grid search for the direction of gravity that makes the people most alike in height."""
    subset = view.select_steps(
        thin_steps([view], np.ones(len(view.step_times), bool), MAX_BOX_COUNT)
    )
    camera = view.camera.set_pose(np.eye(3), np.zeros(3))
    pixels = subset.boxes[:, :2] + subset.boxes[:, 2:] * np.array([[[0.5, 0]], [[0.5, 1]]])
    is_whole = camera.contains(pixels + np.array([[[0, -0.02]], [[0, 0.02]]]) * camera.size).all(0)
    angles = np.stack(np.meshgrid(90 + TILTS_DEG, ROLLS_DEG), -1).reshape(-1, 2)
    rotations = Rotation.from_euler("xz", angles, degrees=True).as_matrix()
    rays = camera.compute_rays(pixels[:, is_whole] if is_whole.sum() >= MIN_BOX_COUNT else pixels)
    sines = -rotations[:, :, 2] @ rays.mT  # of the angles below the horizon
    head_slopes, foot_slopes = sines / np.sqrt(1 - sines**2).clip(1e-3)
    # Each person's height, as a fraction of the camera's.
    log_heights = np.log((1 - head_slopes / foot_slopes.clip(1e-3)).clip(1e-3))
    medians = np.median(log_heights, 1).clip(np.log(0.02), np.log(3))
    errors = np.minimum(np.abs(log_heights - medians[:, None]), MAX_LOG_HEIGHT_ERROR)
    best = (errors.mean(1) + 3e-4 * np.abs(angles[:, 1])).argmin()
    centre = np.array([0, 0, view.person_height_m / np.exp(medians[best])])
    subset = subset.replace(camera=camera.set_pose(rotations[best], centre))
    people, indices = People.locate(subset), np.arange(len(subset.boxes))
    (subset,) = adjust_bundle([subset], [ROTATION | POSITION], people, [indices], 0.05, 4)
    return view.replace(camera=subset.camera)
