"""Checks a scene's frame rate and scale against people's walking speed."""

from pathlib import Path

import numpy as np

from mvbev.diagnostics import report_diagnostic
from mvbev.records import Tracks
from mvbev.tracking.refinement import estimate_velocities

MIN_WALKER_COUNT, MIN_WALK_M = 3, 3.0
MIN_WALKING_SPEED_MPS = 0.45
# Free walking speeds are about 1.34 m/s, with a standard deviation of 0.26 m/s.
MAX_MEDIAN_SPEED_MPS, MAX_UPPER_QUARTILE_SPEED_MPS = 1.4, 1.65


def check_walking_speed(path: Path, tracks: Tracks, fps: float) -> None:
    """Reports implausible speeds. Only people who walk count, so a standing crowd passes."""
    ids, positions = tracks.ids, tracks.places
    _, first_rows, track_indices = np.unique(ids, return_index=True, return_inverse=True)
    distances = np.linalg.norm(positions - positions[first_rows][track_indices], axis=1)
    walker_ids = np.unique(ids[distances > MIN_WALK_M])
    speeds = np.linalg.norm(
        estimate_velocities(ids, tracks.columns["time"], positions, False), axis=1
    )
    speeds = speeds[np.isin(ids, walker_ids) & np.isfinite(speeds)]
    if len(walker_ids) < MIN_WALKER_COUNT or not len(speeds):
        return
    if np.quantile(speeds, 0.95) < MIN_WALKING_SPEED_MPS:
        median, verdict = np.median(speeds), "low"
    else:
        median, upper_quartile = np.quantile(speeds[speeds >= MIN_WALKING_SPEED_MPS], [0.5, 0.75])
        if median <= MAX_MEDIAN_SPEED_MPS or upper_quartile <= MAX_UPPER_QUARTILE_SPEED_MPS:
            return
        verdict = "high"
    report_diagnostic(
        "note",
        path,
        f"the median walking speed is {median:.2f} m/s, which is {verdict}: 1.0 to 1.4 is usual. "
        f"The likely cause is a wrong frame rate. If the footage was not recorded at "
        f"{fps:.4g} frames a second, set fps in the scene. Otherwise "
        "check the calibration's scale.",
    )
