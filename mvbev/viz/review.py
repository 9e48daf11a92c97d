"""The data of the report's event review: every event, and where its track is in the video."""

import gzip
import json
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from mvbev.analysis.events import Event
from mvbev.analysis.summary import Summary, get_series
from mvbev.geometry.boxes import get_centres
from mvbev.geometry.people import PERSON_HEIGHT_M
from mvbev.records import Tracks
from mvbev.scenes.scene import Scene
from mvbev.viz.annotations import Projection, compute_map_extent
from mvbev.viz.video import OverviewLayout

CLIP_OFFSETS_S = np.linspace(-2, 2, 9)  # from an event, at which its track's position is stored
MAX_MARKER_COUNT = 150_000  # of events times panels. It bounds the report's size
MARKER_RESOLUTION = 1000  # positions are in this fraction of the video's width and height
BATCH_DURATION_S, MAX_ROW_GAP_S = 600, 10
BODY_RADIUS_M, BEV_MARKER_SIZE_PX = 0.4, 34


def encode_events(
    scene: Scene, summary: Summary, project_to_map: Projection, video_tracks: Tracks | None
) -> bytes:
    """Returns gzipped JSON, with an array for each field. Text fields are indices into lists."""
    events = summary.events
    series_indices = {series: index for index, series in enumerate(summary.events_by_series)}
    class_indices = {name: index for index, name in enumerate(summary.by_class)}
    movement_indices = {key: index for index, key in enumerate(list_movement_keys(summary))}
    movements = {id(x.event): movement_indices[x[:3]] for x in summary.movements}
    positions = np.reshape([(event.x, event.y) for event in events], (-1, 2))
    columns = {
        "time": [event.time for event in events],
        "frame": [event.frame for event in events],
        "id": [event.id for event in events],
        "series": [series_indices[get_series(event)] for event in events],
        "class": [class_indices.get(event.class_name, -1) for event in events],
        "movement": [movements.get(id(event), -1) for event in events],
        "isTrackEnd": [int(x.kind != "crossing" and "appeared" in x.direction) for x in events],
        "mapPosition": np.rint(project_to_map(positions)[0]).astype(int).ravel().tolist(),
        "markers": [],
    }
    if video_tracks is not None and 0 < len(events) <= MAX_MARKER_COUNT:
        batches = _iterate_markers(scene, summary, video_tracks, MAX_MARKER_COUNT // len(events))
        columns["markers"] = np.concatenate(list(batches)).ravel().tolist()
    return gzip.compress(json.dumps(columns, separators=(",", ":")).encode(), 4, mtime=0)


def list_movement_keys(summary: Summary) -> list[tuple[str, str, str]]:
    return sorted({movement[:3] for movement in summary.movements})


def _iterate_markers(
    scene: Scene, summary: Summary, tracks: Tracks, max_panel_count: int
) -> Iterator[Int[np.ndarray, "events panels points 2"]]:
    """Yields a marker's size, then its centre at each of `CLIP_OFFSETS_S`, or -1 if it has none."""
    times = np.array([event.time for event in summary.events])
    boundaries = np.flatnonzero(np.diff(times // BATCH_DURATION_S)) + 1
    for indices in np.split(np.arange(len(times)), boundaries):
        time_range_s = times[indices[[0, -1]]] + np.array([-1, 1]) * MAX_ROW_GAP_S
        rows = tracks.where(slice(*tracks.columns["time"].searchsorted(time_range_s)))
        places = _interpolate_places(rows, [summary.events[index] for index in indices])
        if scene.is_aerial:
            sizes = np.fmax.reduce(places[..., 2:], axis=1, keepdims=True) * 1.3
            markers = np.concatenate([sizes, get_centres(places)], 1)[:, None]
            markers /= scene.sources[0].video.size
        else:
            markers = _project_to_panels(scene, summary, places, times[indices])
        markers = np.rint(markers[:, :max_panel_count].clip(0, 1) * MARKER_RESOLUTION)
        yield np.nan_to_num(markers, nan=-1).astype(np.int16)


def _interpolate_places(rows: Tracks, events: list[Event]) -> Float[np.ndarray, "events offsets d"]:
    """NaN where the event's track has not started or has ended."""
    places = np.full((len(events), len(CLIP_OFFSETS_S), rows.places.shape[1]), np.nan)
    order = rows.ids.argsort(stable=True)
    sorted_ids, times, sorted_places = (
        rows.ids[order],
        rows.columns["time"][order],
        rows.places[order],
    )
    ids, event_times = np.array([(event.id, event.time) for event in events]).T
    for track_id in np.intersect1d(ids, sorted_ids):
        track_rows = slice(*sorted_ids.searchsorted([track_id, track_id + 1]))
        indices = np.flatnonzero(ids == track_id)
        clip_times = event_times[indices, None] + CLIP_OFFSETS_S
        # The end rows last until the next offset, so that the marker reaches them.
        knots = np.r_[
            times[track_rows][0] - 0.499, times[track_rows], times[track_rows][-1] + 0.499
        ]
        for axis, values in enumerate(sorted_places[track_rows].T):
            padded_values = np.r_[values[0], values, values[-1]]
            places[indices, :, axis] = np.interp(clip_times, knots, padded_values, np.nan, np.nan)
    return places


def _project_to_panels(
    scene: Scene,
    summary: Summary,
    positions: Float[np.ndarray, "events offsets 2"],
    times: Float[np.ndarray, "events"],
) -> Float[np.ndarray, "events panels points 2"]:
    """Orders each event's panels by the track's size in them. Those that crop it come last."""
    sources, extent = scene.sources, compute_map_extent(summary.site)
    layout = OverviewLayout.create(sources[0].video.size, len(sources), extent)
    markers = np.full((len(times), len(sources) + 1, 1 + len(CLIP_OFFSETS_S), 2), np.nan)
    priorities = np.zeros(markers.shape[:2])
    markers[:, -1, 0] = priorities[:, -1] = BEV_MARKER_SIZE_PX
    markers[:, -1, 1:] = positions * layout.bev_scale + layout.bev_shift + (layout.bev_left, 0)
    centres = np.pad(positions, [(0, 0), (0, 0), (0, 1)], constant_values=PERSON_HEIGHT_M / 2)
    body = np.r_[np.eye(3), -np.eye(3)] * (BODY_RADIUS_M, BODY_RADIUS_M, 0.65 * PERSON_HEIGHT_M)
    for index, source in enumerate(sources):
        for start_s, camera in [(-np.inf, source.camera), *source.moves]:
            if not camera:
                continue
            camera = camera.rescale(np.divide(layout.view_size, camera.size))
            selected = times >= start_s
            pixels, is_visible = camera.project(centres[selected])
            pixels = np.where(is_visible[..., None], pixels + layout.view_origins[index], np.nan)
            outline, is_valid = camera.project_unbounded(
                centres[selected, len(CLIP_OFFSETS_S) // 2, None] + body
            )
            is_usable = is_valid.all(1) & camera.contains(outline).any(1)
            view_markers = np.concatenate([np.ptp(outline, axis=1, keepdims=True), pixels], 1)
            markers[selected, index] = np.where(is_usable[:, None, None], view_markers, np.nan)
            priorities[selected, index] = view_markers[:, 0, 1] * (
                is_usable & camera.contains(outline).all(1)
            )
    order = np.argsort(-priorities, 1)
    return np.take_along_axis(markers, order[..., None, None], 1) / layout.size
