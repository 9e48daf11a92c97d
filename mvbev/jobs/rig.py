"""Completes and checks a scene's calibration from its people, before they are tracked."""

import itertools
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mvbev.analysis import counting
from mvbev.diagnostics import report_diagnostic
from mvbev.editor.page import write_preview
from mvbev.errors import InputError
from mvbev.jobs import rig_diagnostics as diagnostics
from mvbev.scenes.scene import Scene, Source
from mvbev.scenes.timeline import count_steps
from mvbev.self_calibration import world_frame
from mvbev.self_calibration.association import measure_agreements, pool_agreements
from mvbev.self_calibration.calibration import calibrate_views
from mvbev.self_calibration.clocks import refine_offsets, synchronize_views
from mvbev.self_calibration.move_times import list_poses_in_time, locate_move
from mvbev.self_calibration.moves import find_moves
from mvbev.self_calibration.sampling import Window, sample_views
from mvbev.self_calibration.scene_file import write_scene_file
from mvbev.self_calibration.single_view import calibrate_single_view
from mvbev.self_calibration.views import View
from mvbev.zero_shot.box_files import check_box_sizes
from mvbev.zero_shot.view_detector import ViewDetector

CHECK_WINDOW = Window(active_count=600, static_count=300, read_count=1800)
CALIBRATION_WINDOW = Window(active_count=900, static_count=300, read_count=40_000)
# The rest of a long recording is searched for moves in short windows, spread evenly.
PROBE_WINDOW, PROBE_COUNT = Window(active_count=24, static_count=24, read_count=40), 48
DEFAULT_PROBE_SPACING_S = 600  # if the headers state no duration


def prepare_rig(
    scene: Scene,
    detector: ViewDetector,
    sampling_rate_hz: float,
    output_directory: Path | None,
    max_step_count: int | None = None,
) -> Scene:
    """Returns `scene` with a calibration for each camera that is kept, and an area.

    Clock offsets are corrected, and moves are set. If the scene lacked a calibration or its area,
    the completed one is written to `output_directory`. A caller that needs only `max_step_count`
    steps gets a check of about as many.
    """
    original, is_calibrated = scene, all(source.camera for source in scene.sources)
    if is_calibrated and scene.area and len(scene.sources) == 1:
        return scene
    summary = ""
    fraction = np.clip((max_step_count or np.inf) / CHECK_WINDOW.read_count, 0.1, 1)
    check_window = Window(*(round(fraction * count) for count in CHECK_WINDOW))
    window = check_window if is_calibrated else CALIBRATION_WINDOW
    views, is_complete = sample_views(detector, sampling_rate_hz, window)
    if not any(len(view.boxes) for view in views):
        if is_calibrated and scene.area:
            return scene
        raise diagnostics.make_too_few_people_error(scene)
    rig = anchors = synchronize_views([view for view in views if view.is_pose_known])
    floor_errors_m: dict[int, float] = {}
    if not is_calibrated:
        rig, floor_errors_m, summary = _complete_calibration(scene, anchors, views)
    elif diagnostics.has_poor_agreement(rig):
        check_box_sizes(detector.files, scene)  # a new pose must not make up for a wrong size
    rig, clock_changes = find_moves(rig)
    diagnostics.report_clock_changes(scene, clock_changes)
    rig = refine_offsets(rig)
    if not (scene.area and anchors):
        scene = replace(scene, area=world_frame.estimate_area(scene, rig))
    scene = replace(scene, sources=_make_sources(scene, rig, floor_errors_m), known_length=None)

    if not is_complete and len(scene.sources) > 1:
        step_count = count_steps(scene, sampling_rate_hz) - PROBE_WINDOW.read_count
        spacing_s = max(step_count, 0) / sampling_rate_hz / round(fraction * PROBE_COUNT)
        spacing_s = spacing_s or DEFAULT_PROBE_SPACING_S
        detector = detector.with_scene(scene)
        views, _ = sample_views(detector, sampling_rate_hz, check_window, PROBE_WINDOW, spacing_s)
        rig, clock_changes = find_moves(views)
        diagnostics.report_clock_changes(scene, clock_changes)
        scene = replace(scene, sources=_make_sources(scene, rig, {}))
    scene = _set_move_times(scene, rig, detector.with_scene(scene), sampling_rate_hz)
    diagnostics.report_clocks(original, scene)
    diagnostics.report_moves(original, scene)
    diagnostics.check_agreements(scene, rig)
    if summary or not original.area:
        _report_calibration(original, scene, output_directory, summary)
    return scene


def make_camera_tables(scene: Scene) -> dict[str, counting.Table]:
    """Returns the table `cameras`, unless no camera has a `floor_error` or `agreement` value."""
    columns = {
        "floor_error": np.array([source.floor_error_m for source in scene.sources], float),
        "agreement": np.array([source.agreement for source in scene.sources], float),
    }
    columns = {name: values for name, values in columns.items() if np.isfinite(values).any()}
    rows = [
        [source.name, *("" if np.isnan(x[i]) else round(x[i], 2) for x in columns.values())]
        for i, source in enumerate(scene.sources)
    ]
    return {"cameras": [["camera", *columns], *rows]} if columns else {}


def _complete_calibration(
    scene: Scene, anchors: list[View], views: list[View]
) -> tuple[list[View], dict[int, float], str]:
    """Returns the views that can be placed, in metres, their floor errors, and a summary."""
    rig, floor_errors_m = calibrate_views([*anchors, *(x for x in views if not x.is_pose_known)])
    if not rig:
        candidates = map(calibrate_single_view, sorted(views, key=lambda x: -len(x.boxes)))
        if not (rig := list(itertools.islice(filter(None, candidates), 1))):
            raise diagnostics.make_too_few_people_error(scene)
    scale = None
    if not any(view.is_pose_known for view in rig):
        scale = world_frame.estimate_scale(scene, rig)
        rig = world_frame.normalize_frame(rig, scale.factor)
    diagnostics.report_unplaced_cameras(scene, views, rig)
    return rig, floor_errors_m, diagnostics.describe_calibration(scene, rig, scale)


def _make_sources(
    scene: Scene, rig: Sequence[View], floor_errors_m: dict[int, float]
) -> tuple[Source, ...]:
    """`rig` is sorted by source. A source with no view is dropped."""
    sources = []
    for index, agreement in pool_agreements(rig, measure_agreements(rig)).items():
        source, views = scene.sources[index], [x for x in rig if x.source_index == index]
        views.sort(key=lambda view: -len(view.frame_times))
        first_pose, *poses = list_poses_in_time(views)
        source = replace(
            source,
            camera=first_pose.camera,
            moves=tuple((pose.start_s, pose.camera) for pose in poses),
            offset_s=source.offset_s + round(views[0].offset_s, 3),
            floor_error_m=floor_errors_m.get(index, source.floor_error_m),
            agreement=agreement,
        )
        sources.append(source)
    return tuple(sources)


def _set_move_times(
    scene: Scene, rig: Sequence[View], detector: ViewDetector, rate_hz: float
) -> Scene:
    sources = list(scene.sources)
    for index, (_, views) in enumerate(itertools.groupby(rig, lambda view: view.source_index)):
        moves = [
            (locate_move(detector, rate_hz, index, old.camera, new), new.camera)
            for old, new in itertools.pairwise(list_poses_in_time(list(views)))
        ]
        sources[index] = replace(sources[index], moves=tuple(moves))
    return replace(scene, sources=tuple(sources))


def _report_calibration(
    original: Scene, scene: Scene, directory: Path | None, summary: str
) -> None:
    summary = summary or "The area is estimated from where people walk."
    if directory:
        directory.mkdir(parents=True, exist_ok=True)
        path = write_scene_file(original, scene, directory, textwrap.fill(summary, 98))
        summary += f" The result is in {path}: add zones and lines there, and track that file."
        try:
            write_preview(path, directory)
        except InputError as error:  # as when a user's own file has that name
            report_diagnostic("note", path, f"it has no preview: {error}")
    report_diagnostic("repaired", original.path, summary)
