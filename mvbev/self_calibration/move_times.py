"""Turns views into the times at which each camera moved, to the step."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mvbev.geometry.cameras import Camera
from mvbev.self_calibration.association import associate_views, measure_agreement
from mvbev.self_calibration.sampling import Window, sample_views
from mvbev.self_calibration.views import View
from mvbev.zero_shot.view_detector import ViewDetector

MAX_UNCERTAINTY_S = 2
MAX_PASS_COUNT, WINDOW_COUNT = 3, 40
WINDOW = Window(active_count=4, static_count=4, read_count=20)


class Pose(NamedTuple):
    camera: Camera
    start_s: float  # its first frame in the sample
    previous_s: float  # the previous pose's last frame in the sample


def list_poses_in_time(views: Sequence[View]) -> list[Pose]:
    """`views` are those of one camera. Times include their offset."""
    times = np.concatenate([view.frame_times for view in views]) + views[0].offset_s
    indices = np.arange(len(views)).repeat([len(view.frame_times) for view in views])
    times, indices = np.sort(times), indices[times.argsort()]
    poses = [Pose(views[indices[0] if len(indices) else 0].camera, -np.inf, -np.inf)]
    for row in np.flatnonzero(np.diff(indices)) + 1:
        if (camera := views[indices[row]].camera) is not poses[-1].camera:
            poses.append(Pose(camera, float(times[row]), float(times[row - 1])))
    return poses


def locate_move(
    detector: ViewDetector, rate_hz: float, source_index: int, old_camera: Camera, pose: Pose
) -> float:
    """Returns the time of a move, by sampling the time that the first sample skipped."""
    start_s, end_s = pose.previous_s, pose.start_s
    for _ in range(MAX_PASS_COUNT):
        if end_s - start_s <= MAX_UNCERTAINTY_S:
            break
        scene = dataclasses.replace(detector.scene, time_range_s=(start_s, end_s))
        spacing_s = (end_s - start_s) / WINDOW_COUNT
        views, _ = sample_views(detector.with_scene(scene), rate_hz, WINDOW, WINDOW, spacing_s)
        if not views:
            break
        view = views.pop(source_index)
        others = associate_views(views).people
        old, new = (
            measure_agreement(view.replace(camera=x), others) for x in (old_camera, pose.camera)
        )
        has_evidence = old.fits + new.fits > 0
        index = np.r_[0, (new.fits - old.fits)[has_evidence].cumsum()].argmin()
        start_s, end_s = np.r_[start_s, view.step_times[has_evidence], end_s][index : index + 2]
    return float(start_s + end_s) / 2
