"""Calibrates the views that lack a pose, and keeps those that pass on held-out steps."""

from collections.abc import Sequence

import numpy as np

from mvbev.self_calibration.association import People, associate_views
from mvbev.self_calibration.bundle_adjustment import get_lens_parameters, refine_views
from mvbev.self_calibration.moves import find_moves
from mvbev.self_calibration.placement import (
    RIG_BOX_COUNT,
    get_free_parameters,
    place_views,
    validate_view,
)
from mvbev.self_calibration.views import StepMask, View, split_steps, thin_steps

MAX_FLOOR_ERROR_M, MIN_FINAL_SCORE = 0.3, 0.15
FINAL_BOX_COUNT = 2500
MAX_LOG_FOCAL_STD, MAX_LOG_FOCAL_DEVIATION = 0.15, 0.2  # among lenses that count as one model


def calibrate_views(views: Sequence[View]) -> tuple[list[View], dict[int, float]]:
    """Returns the views that are placed, and the floor error of each self-calibrated source."""
    rig = place_views(views)
    segments, _ = find_moves(rig)
    if len(segments) > len(rig):  # a fit across a move is a compromise between two poses
        offsets_s = {view.source_index: view.offset_s for view in rig}
        mask = _find_longest_still_range(segments)
        shifted = (x.replace(offset_s=offsets_s.get(x.source_index, x.offset_s)) for x in views)
        rig = max(place_views([x.select_steps(mask) for x in shifted]), rig, key=len)
    rig, errors_m = _validate_rig(sorted(rig, key=lambda view: view.source_index))
    views_by_source = {view.source_index: view for view in views}
    return [views_by_source[x.source_index].copy_calibration(x) for x in rig], errors_m


def _find_longest_still_range(segments: Sequence[View]) -> StepMask:
    step_times = segments[0].step_times
    sources = [view.source_index for view in segments]
    starts_s = [
        view.frame_times[0] + view.offset_s
        for view in segments
        if sources.count(view.source_index) > 1
    ]
    ranges = np.sort(starts_s).searchsorted(step_times, "right")
    return ranges == np.bincount(ranges).argmax()


def _validate_rig(views: list[View]) -> tuple[list[View], dict[int, float]]:
    """Drops the worst view until all pass. Only then does it fit all steps."""
    while len(views) > 1 and not all(view.is_pose_known for view in views):
        association, floor_errors_m = associate_views(views), _estimate_floor_errors(views)
        errors_m = {i: x for i, x in enumerate(floor_errors_m) if not views[i].is_pose_known}
        failures = [
            index
            for index, error_m in errors_m.items()
            if error_m > MAX_FLOOR_ERROR_M
            or validate_view(views[index], association.exclude_view(index)) < MIN_FINAL_SCORE
        ]
        if not failures:
            mask = thin_steps(views, np.ones(len(views[0].step_times), bool), FINAL_BOX_COUNT)
            views = refine_views(views, get_free_parameters(views), mask, (0.04,) * 3)
            if _are_lenses_alike(views):
                views = refine_views(views, get_free_parameters(views), mask, (0.04,) * 4, True)
            return views, {views[index].source_index: x for index, x in errors_m.items()}
        del views[max(failures, key=errors_m.__getitem__)]
    return [view for view in views if view.is_pose_known], {}


def _are_lenses_alike(views: Sequence[View]) -> bool:
    """A site's cameras are often one model. Fitted alone, a focal length may be 20% off."""
    log_focals = np.array([get_lens_parameters(view.camera)[0] for view in views])
    return bool(
        not any(view.is_lens_known or view.is_pose_known for view in views)
        and len({view.camera.size for view in views}) == 1
        and log_focals.std() <= MAX_LOG_FOCAL_STD
        and np.abs(log_focals - log_focals.mean()).max() <= MAX_LOG_FOCAL_DEVIATION
    )


def _estimate_floor_errors(views: Sequence[View]) -> list[float]:
    """Fits the held-out steps alone. Returns how far that moves each view's people, in metres."""
    mask = thin_steps(views, ~split_steps(views[0]), RIG_BOX_COUNT)
    refitted_views = refine_views(views, get_free_parameters(views), mask, (0.07, 0.04))
    old, new = (
        [People.locate(x).states[:, :2] @ (1, 1j) for x in rig] for rig in (views, refitted_views)
    )
    slope, intercept = 1, 0
    if not any(view.is_pose_known for view in views):  # the world frame is arbitrary
        old_points, new_points = np.concatenate(old), np.concatenate(new)
        distances = np.abs(old_points - new_points)
        is_inlier = distances <= np.quantile(distances, 0.9)
        slope, intercept = np.polyfit(new_points[is_inlier], old_points[is_inlier], 1)
    return [
        float(np.median(np.abs(slope * y + intercept - x))) if len(x) else 0
        for x, y in zip(old, new, strict=True)
    ]
