"""Completes and checks a drone scene's scale, start time and position, before detection."""

import dataclasses
from collections.abc import Callable

import numpy as np

from mvbev.analysis.georeference import Georeference, make_control_points
from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.readers.dji_subtitles import Telemetry, read_telemetry
from mvbev.readers.video import VideoFile
from mvbev.scenes.scene import MAX_GSD, MIN_GSD, Scene

MIN_CONTROL_SPAN_PX = 20
MAX_RESIDUAL_M, MAX_RELATIVE_RESIDUAL = 3, 0.05  # the latter of the control points' span
MAX_CONTROL_SCALE_RATIO = 1.2


def prepare_aerial_scene(scene: Scene, resolve_scale: Callable[[Scene], Scene] | None) -> Scene:
    """The scale is the first of: the given one, the control points', the cars', the subtitles'.

    `resolve_scale` measures the cars. Without it, the scale may stay unknown.
    """
    video = scene.sources[0].video
    part = video.parts[0]
    telemetry = read_telemetry(part.path) if isinstance(part, VideoFile) else None
    if scene.control_points is not None:
        scene = dataclasses.replace(scene, gsd=_check_control_points(scene, scene.control_points))
    if resolve_scale:
        scene = resolve_scale(scene)
    if telemetry:
        scene = _apply_telemetry(scene, telemetry)
    if resolve_scale and not scene.gsd:
        raise InputError(
            f"{scene.path} needs its scale, and its first frames show too few cars from above to "
            "estimate it. Give --gsd=METRES_PER_PIXEL, or --scale=X1,Y1,X2,Y2,METRES for two "
            "pixels and their distance. If it is a fixed camera that sees people, give --ground."
        )
    return scene


def _check_control_points(scene: Scene, points: np.ndarray) -> float:
    """Returns the scene's metres per pixel."""
    span_px, georeference = np.hypot(*np.ptp(points[:, :2], axis=0)), Georeference.fit(points)
    gsd, residual_m = abs(georeference.factor), georeference.max_residual_m
    if span_px < MIN_CONTROL_SPAN_PX:
        problem = f"they span only {span_px:.0f} pixels. Choose points that are far apart"
    elif residual_m > max(MAX_RESIDUAL_M, MAX_RELATIVE_RESIDUAL * span_px * gsd):
        problem = f"one is {residual_m:.1f} m from the best fit"
    elif not MIN_GSD <= gsd <= MAX_GSD:
        problem = f"they imply {gsd:.3g} m a pixel, outside the limits of {MIN_GSD} to {MAX_GSD} m"
    elif scene.gsd and max(gsd / scene.gsd, scene.gsd / gsd) > MAX_CONTROL_SCALE_RATIO:
        problem = f"they imply {gsd:.3g} m a pixel, and the given scale is {scene.gsd:.3g}"
    else:
        fit = f", and fit within {residual_m:.2f} m" if len(points) > 2 else ""
        report_diagnostic("note", scene.path, f"control_points imply {gsd:.4g} m a pixel{fit}.")
        return scene.gsd or gsd
    raise InputError(
        f"{scene.path}, control_points: {problem}. Each row must be pixel x, pixel y, longitude, "
        "latitude, in that order."
    )


def _apply_telemetry(scene: Scene, telemetry: Telemetry) -> Scene:
    """Fills in only what `scene` lacks."""
    size, notes = scene.sources[0].video.size, []
    if telemetry.start_time and not scene.start_time:
        scene = dataclasses.replace(scene, start_time=telemetry.start_time)
        notes.append(f"The recording starts at {telemetry.start_time:%Y-%m-%d %H:%M:%S}.")
    if telemetry.ground_width_m and not scene.gsd:
        scene = dataclasses.replace(scene, gsd=telemetry.ground_width_m / max(size))
        notes.append(
            f"The altitude implies {scene.gsd:.3g} m a pixel, if the camera looks straight down "
            "and the road is level with the take-off point."
        )
    if (position := telemetry.position) and scene.control_points is None:
        notes.append(f"The drone is at longitude {position[0]:.6f}, latitude {position[1]:.6f}.")
        if scene.gsd and telemetry.yaw is not None:
            points = make_control_points(size, scene.gsd, position, telemetry.yaw)
            scene = dataclasses.replace(scene, control_points=points)
            notes.append("Map coordinates rely on its GPS and compass, so may be metres off.")
        else:
            notes.append("For map coordinates, give control_points.")
    if notes:
        report_diagnostic("note", telemetry.path, " ".join(notes))
    return scene
