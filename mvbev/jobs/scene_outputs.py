"""Counts a scene's events, and writes its tables, report and video."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mvbev.analysis import counting
from mvbev.analysis.activity import Activity
from mvbev.analysis.events import Event
from mvbev.analysis.site import Site
from mvbev.analysis.summary import Summary
from mvbev.diagnostics import collect_diagnostics
from mvbev.files import write_atomically
from mvbev.geometry.grid import Floor
from mvbev.jobs import outputs
from mvbev.readers.images import Image
from mvbev.records import Step, Tracks
from mvbev.scenes import timeline
from mvbev.scenes.scene import Scene, Source
from mvbev.tracking.registration import Homography
from mvbev.viz.report import RunDetails, render_report
from mvbev.viz.scene_video import write_scene_video

VEHICLE_HYSTERESIS_M, MIN_VEHICLE_SPEED = 0.5, 1.0  # m/s
NOMINAL_FRAME_WIDTH_M = 150  # of aerial footage with no scale: good enough for the hysteresis


class SceneAnalysis(Activity):
    """Takes a scene's tracks in chunks of any size: see `Activity`."""

    def __init__(
        self, scene: Scene, track_timeout_s: float = math.inf, max_step_gap_s: float = math.inf
    ) -> None:
        super().__init__(_make_site(scene), track_timeout_s, max_step_gap_s)
        self.scene = scene


def make_event_table(analysis: SceneAnalysis, events: Iterable[Event]) -> counting.Table:
    return counting.make_event_table(analysis.site, events)


def write_results(
    directory: Path,
    analysis: SceneAnalysis,
    notes: Sequence[str],
    extra_tables: Mapping[str, counting.Table] | None = None,
    images: Sequence[Image | None] | None = None,
    video_tracks: Tracks | None = None,
    is_running: bool = False,
) -> dict[str, counting.Table]:
    """Writes the tables and the report of the steps so far, and returns the tables by file stem.

    `images` default to each camera's first frame. `video_tracks` are the rows of tracks.csv, or
    None if the run has no video. While `is_running`, the caller appends to events.csv.
    """
    scene, extra_tables = analysis.scene, extra_tables or {}
    with collect_diagnostics() as diagnostics:
        images = images or [_load_first_image(source) for source in scene.sources]
    summary = Summary.create(analysis, filter(None, (x.uncovered_range_s for x in diagnostics)))
    tables = counting.make_count_tables(summary) | dict(extra_tables)
    if (scene.zones or scene.lines) and not is_running:
        tables["events"] = make_event_table(analysis, summary.events)
    for name, rows in tables.items():
        outputs.write_table(directory / f"{name}.csv", rows)
    run = RunDetails(notes, diagnostics, extra_tables, images, video_tracks, is_running)
    write_atomically(directory / outputs.REPORT_FILE, render_report(scene, analysis, summary, run))
    return tables


def write_annotated_video(
    directory: Path,
    analysis: SceneAnalysis,
    steps: Iterable[Step],
    drawn_tracks: Tracks,
    poses: Mapping[int, Homography] | None = None,
) -> None:
    """`drawn_tracks` are in the pixels of `steps`' images, or on the floor.

    `poses` lead from each aerial frame's pixels to the first frame's, at the footage's size.
    """
    summary = Summary.create(analysis)
    write_scene_video(directory / outputs.VIDEO_FILE, summary, steps, drawn_tracks, poses)


def _make_site(scene: Scene) -> Site:
    make_site = functools.partial(
        Site,
        scene.zones,
        scene.lines,
        line_directions=scene.line_directions,
        interval_s=scene.interval_s,
        start_time=scene.start_time,
    )
    if not scene.is_aerial:
        return make_site(scene.area or scene.get_rig()[1])
    size = scene.sources[0].video.size
    frame = Floor((0, size[0]), (0, size[1]))
    frame.ignored = tuple(scene.ignore.values())
    hysteresis = VEHICLE_HYSTERESIS_M / (scene.gsd or NOMINAL_FRAME_WIDTH_M / max(size))
    return make_site(frame, hysteresis, is_y_down=True, min_moving_speed=MIN_VEHICLE_SPEED)


def _load_first_image(source: Source) -> Image | None:
    for frame in source.video.iterate_frames():
        return frame.load_image(timeline.compute_working_size(source.video.size))
    return None
