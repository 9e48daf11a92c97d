"""A made-up room whose cameras' boxes come from OpenCV's projection."""

import numpy as np

from benchmarks import made_up_rigs
from benchmarks.made_up_rigs import FPS, Walks, make_camera
from mvbev.geometry.people import unproject_to_floor
from mvbev.self_calibration.views import View

CENTRES = (-2, -2, 3), (10, -1, 4), (4, 9, 2.6)
CAMERAS = [
    make_camera(centre, (4, 3, 0.9), *lens)
    for centre, lens in zip(CENTRES, [(60, -0.1, 2), (95, -0.05, -3), (75, 0, 0)], strict=True)
]
AREA = {"x": [0, 8], "y": [0, 6]}
FLOOR_POINTS = np.array([[2, 2, 0], [6, 2, 0], [6, 4.5, 0], [2, 4.5, 0], [4, 3, 0]])


def render_rows(camera, step_count=120, offset_s=0, seed=0):
    """Cameras with the same `seed` see the same four people."""
    walks = Walks.sample(np.random.default_rng(seed), (8, 6), 4, 60 + step_count / FPS)
    rng = np.random.default_rng(abs(int(1000 * camera.centre.sum())))
    return made_up_rigs.render_boxes(camera, walks, np.arange(step_count) / FPS + offset_s, rng)


def splice_rows(before, after, step):
    return np.r_[before[before[:, 0] < step], after[after[:, 0] >= step]]


def make_views(cameras, rows):
    times = np.arange(max(x[-1, 0] for x in rows) + 1) / FPS
    return [
        View.create(index, camera, times, {t: x[x[:, 0] == i, 1:] for i, t in enumerate(times)})
        for index, (camera, x) in enumerate(zip(cameras, rows, strict=True))
    ]


def locate_floor_points(camera, true_camera):
    """Returns where `camera` puts the pixels at which `true_camera` shows `FLOOR_POINTS`."""
    return unproject_to_floor(camera, true_camera.project_unbounded(FLOOR_POINTS)[0])


def compute_floor_error(camera, true_camera):
    errors = locate_floor_points(camera, true_camera) - FLOOR_POINTS[:, :2]
    return np.linalg.norm(errors, axis=1).mean()
