"""Renders report.html: one file with the answers, maps, charts, tables and the event review."""

import collections
import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mvbev.analysis.activity import Activity
from mvbev.analysis.counting import Table, list_movement_kinds
from mvbev.analysis.summary import Series, Summary, count_events, find_bins
from mvbev.diagnostics import Diagnostic
from mvbev.readers.images import Image
from mvbev.records import Tracks
from mvbev.scenes.scene import Scene
from mvbev.viz import charts, maps, review, text
from mvbev.viz.annotations import get_shape_color
from mvbev.viz.drawing import Color
from mvbev.viz.pages import render_page
from mvbev.viz.scene_video import get_video_start

MAX_INTERVAL_COUNT, MAX_BAR_COUNT = 100, 48
MAX_MOVEMENT_ROW_COUNT = 200


class RunDetails(NamedTuple):
    """What the report shows of a run, apart from its counts."""

    notes: Sequence[str]
    diagnostics: Sequence[Diagnostic]
    extra_tables: Mapping[str, Table]
    images: Sequence[Image | None]  # one for each camera
    video_tracks: Tracks | None  # None if the run has no video
    is_running: bool


class Shape(NamedTuple):
    """A line's or a zone's section."""

    kind: str  # of its arrivals: crossing or entry
    name: str
    color: Color
    columns: dict[str, Series]  # by heading
    interval_counts: list[list[int]]  # by column
    occupancy: tuple[np.ndarray, np.ndarray] | None  # a zone's mean and maximum, by interval
    chart: charts.Chart
    peak: tuple[int, float]  # a line's busiest bin, or a zone's highest occupancy: count and time


def render_report(scene: Scene, activity: Activity, summary: Summary, run: RunDetails) -> bytes:
    site, times = summary.site, summary.step_times
    duration_s = float(times[-1] - times[0] + summary.step_s)
    interval_s = site.interval_s * math.ceil(duration_s / site.interval_s / MAX_INTERVAL_COUNT)
    intervals = summary.make_bin_edges(interval_s)
    bins = summary.make_bin_edges(
        charts.select_time_step(max(duration_s / MAX_BAR_COUNT, summary.step_s), 1)
    )
    objects, speed_unit, speed_factor = (
        ("vehicles", "km/h", 3.6) if scene.is_aerial else ("people", "m/s", 1)
    )
    frame = run.images[0] if scene.is_aerial else None
    site_map = maps.SiteMap(scene, summary, activity.path_sample, frame)
    track_counts = np.array(activity.step_track_counts)
    title = scene.name or _get_default_name(scene)
    names = [title, *site.zones, *site.lines, *summary.by_class, *(x.name for x in scene.sources)]
    names += [name for directions in site.line_directions.values() for name in directions]
    movement_keys, start_time = review.list_movement_keys(summary), site.start_time
    has_date = duration_s > charts.DAY_S
    return render_page(
        "viz/report.html",
        scene=scene,
        site=site,
        summary=summary,
        run=run,
        title=title,
        font=text.make_cjk_font_subset("".join(names)),
        objects=objects,
        speed_unit=speed_unit,
        speed_factor=speed_factor,
        duration_s=duration_s,
        missing_s=duration_s - np.diff(summary.coverage.ranges_s).sum(),
        peak=(track_counts.max(), times[track_counts.argmax()]),
        interval_s=interval_s,
        intervals=list(
            zip(
                intervals[:-1], intervals[1:], summary.coverage.measure_bins(intervals), strict=True
            )
        ),
        shapes=[
            _describe_shape(summary, kind, name, intervals, bins)
            for kind, shapes in (("crossing", site.lines), ("entry", site.zones))
            for name in shapes
        ],
        movement_kinds=list_movement_kinds(site),
        movement_peaks={
            kind: summary.find_peak_hour(summary.get_movement_events(kind))
            for kind in list_movement_kinds(site)
        },
        movement_rows=_count_movements_by_interval(summary, intervals),
        movement_indices={key: index for index, key in enumerate(movement_keys)},
        series_indices={key: index for index, key in enumerate(summary.events_by_series)},
        site_map=site_map,
        views=[] if scene.is_aerial else maps.draw_camera_views(summary, scene.sources, run.images),
        presence_chart=_make_occupancy_chart(
            summary, f"{objects.title()} at once", times, track_counts, bins
        ),
        speed_chart=charts.make_speed_chart(summary, speed_unit, speed_factor),
        events=review.encode_events(scene, summary, site_map.project, run.video_tracks),
        review_settings={
            "series": list(summary.events_by_series),
            "colors": [get_shape_color(site, x.kind, x.name) for x in summary.events_by_series],
            "classes": list(summary.by_class),
            "movements": movement_keys,
            "clockStart": start_time and f"{start_time:%Y-%m-%dT%H:%M:%S.%f}Z",
            "hasDate": has_date,
            "hasEvents": bool(summary.events),
            "hasVideo": run.video_tracks is not None,
            "isRunning": run.is_running,
            "videoStart": get_video_start(summary),
            "lastStep": times[-1],
            "stepDuration": summary.step_s,
            "clipOffsets": review.CLIP_OFFSETS_S.tolist(),
            "markerResolution": review.MARKER_RESOLUTION,
        },
        count_movements=lambda movements: collections.Counter(x[:3] for x in movements),
        format_time=functools.partial(text.format_time, site, has_date=has_date),
        format_duration=text.format_duration,
        measure_text=text.measure_text,
        shorten_text=text.shorten_text,
    )


def _get_default_name(scene: Scene) -> str:
    """Most scene files are called scene.yaml, and then their directory names the site."""
    path = scene.path.absolute()
    return (path.stem == "scene" and path.resolve().parent.name) or path.stem


def _describe_shape(
    summary: Summary, kind: str, name: str, intervals: np.ndarray, bins: np.ndarray
) -> Shape:
    site, groups, occupancy = summary.site, summary.events_by_series, None
    if kind == "crossing":
        columns = {side: Series(kind, name, side) for side in site.get_directions(name)}
        left, right = site.get_directions(name)
        totals = count_events(summary.get_arrivals(kind, name), bins)
        layers = {right: totals, left: count_events(groups[columns[left]], bins)}
        title = f"Crossings per {text.format_duration(bins[1] - bins[0])}"
        chart = charts.make_time_chart(summary, title, bins, layers)
        peak = totals.max(), bins[totals.argmax()]
    else:
        columns = {"entries": Series("entry", name), "exits": Series("exit", name)}
        times, counts = summary.compute_zone_occupancy(name)
        occupancy = summary.bin_occupancy(times, counts, intervals)
        chart = _make_occupancy_chart(summary, "Occupancy", times, counts, bins)
        peak = (counts.max(), times[counts.argmax()]) if len(times) else (0, 0)
    interval_counts = [count_events(groups[x], intervals).tolist() for x in columns.values()]
    color = get_shape_color(site, kind, name)
    return Shape(kind, name, color, columns, interval_counts, occupancy, chart, peak)


def _make_occupancy_chart(
    summary: Summary, title: str, times: np.ndarray, counts: np.ndarray, bins: np.ndarray
) -> charts.Chart:
    means, maxima = summary.bin_occupancy(times, counts, bins)
    return charts.make_time_chart(summary, title, bins, {"maximum": maxima, "mean": means})


def _count_movements_by_interval(
    summary: Summary, intervals: np.ndarray
) -> list[tuple[tuple[int, tuple[str, str, str]], int]]:
    """Returns no rows if there is only one interval, or too many rows to read."""
    indices = find_bins([x.event for x in summary.movements], intervals).tolist()
    counts = collections.Counter(zip(indices, (x[:3] for x in summary.movements), strict=True))
    is_useful = len(intervals) > 2 and len(counts) <= MAX_MOVEMENT_ROW_COUNT
    return sorted(counts.items()) if is_useful else []
