"""Gives a self-calibrated rig its scale, origin and area."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mvbev.errors import InputError
from mvbev.geometry.grid import Area, Floor
from mvbev.geometry.people import PERSON_HEIGHT_M, unproject_to_floor
from mvbev.scenes.scene import MAX_AREA_M2, Scene
from mvbev.self_calibration.association import associate_views
from mvbev.self_calibration.views import View

# Relative standard deviations: of adults' heights, and of the mean of a site's boxes.
HEIGHT_STD, SITE_STD = 0.055, 0.065
MIN_PERSON_HEIGHT_M, MAX_PERSON_HEIGHT_M = 0.8, 2.5
MAX_POSITION_STD_M, AREA_QUANTILE, AREA_MARGIN_M = 1.0, 0.01, 0.5


class Scale(NamedTuple):
    factor: float  # to metres
    description: str


def estimate_scale(scene: Scene, views: Sequence[View]) -> Scale:
    cameras = {view.source_index: view.camera for view in reversed(views)}
    height_factor = PERSON_HEIGHT_M / views[0].person_height_m
    mounting_factors = [
        height_m / camera.centre[2]
        for index, camera in cameras.items()
        if (height_m := scene.sources[index].mounting_height_m)
    ]
    if (known := scene.known_length) and known.source_index in cameras:
        points = unproject_to_floor(cameras[known.source_index], known.pixels)
        factor, basis = (
            known.length_m / float(np.linalg.norm(points[1] - points[0])),
            "known_length",
        )
    elif mounting_factors:
        factor, basis = float(np.mean(mounting_factors)), "the cameras' height"
    else:
        # At least this many different people were seen.
        count = max(
            np.quantile(np.bincount(x.steps[x.steps >= 0], minlength=1), 0.95) for x in views
        )
        uncertainty = 2 * np.hypot(HEIGHT_STD / np.sqrt(max(count, 1)), SITE_STD)
        return Scale(
            height_factor,
            f"The scale assumes that people are {PERSON_HEIGHT_M} m tall on average, so lengths "
            f"and speeds may be {uncertainty:.0%} off. To fix it, give known_length, or a camera's "
            "height.",
        )
    height_m = factor * views[0].person_height_m
    if not MIN_PERSON_HEIGHT_M < height_m < MAX_PERSON_HEIGHT_M:
        raise InputError(
            f"{scene.path}: by {basis}, people would be {height_m:.3g} m tall. Check that value "
            "and units (m, cm or mm). The pixels of known_length must be on the floor."
        )
    return Scale(factor, f"The scale is from {basis}, by which people are {height_m:.2f} m tall.")


def normalize_frame(views: Sequence[View], scale: float) -> list[View]:
    """Puts the origin below the first camera, with x to its right and y ahead."""
    first = views[0].camera
    x, y = first.camera_from_world[0, :2] / np.linalg.norm(first.camera_from_world[0, :2])
    normalized_views = []
    for view in views:
        camera = view.camera.shift_origin(first.centre[:2]).rotate_world(
            np.array([[x, y], [-y, x]])
        )
        camera = camera.set_pose(camera.camera_from_world[:, :3], scale * camera.centre)
        normalized_views.append(
            view.replace(camera=camera, person_height_m=scale * view.person_height_m)
        )
    return normalized_views


def estimate_area(scene: Scene, views: Sequence[View]) -> Area:
    """Returns a rectangle around the scene's shapes, and the people located with confidence."""
    people = associate_views(views).people
    stds_m = people.position_stds_m
    is_confident = (people.box_counts > 1) | people.has_velocity
    is_confident &= stds_m <= max(MAX_POSITION_STD_M, np.quantile(stds_m, 0.75))
    positions = people.states[is_confident if is_confident.any() else slice(None), :2]
    low, high = np.quantile(positions, [AREA_QUANTILE, 1 - AREA_QUANTILE], axis=0)
    points = np.concatenate([[low, high], *scene.zones.values(), *scene.lines.values()])
    low, high = points.min(0), np.minimum(points.max(0), points.min(0) + np.sqrt(MAX_AREA_M2) - 2)
    ranges = np.c_[np.floor(2 * (low - AREA_MARGIN_M)), np.ceil(2 * (high + AREA_MARGIN_M))] / 2
    area = Floor(*map(tuple, ranges.tolist()))
    area.ignored = tuple(scene.ignore.values())
    return area
