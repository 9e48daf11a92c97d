"""Finds line crossings, zone entries and zone exits on the paths between a track's rows.

NumPy selects the few path segments that can change a track's state, and a state machine for each
track and shape reads only those. The events do not depend on how the rows are split into chunks.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from jaxtyping import Bool, Float, Int

from mvbev.analysis.site import Site
from mvbev.geometry.polygons import Points, compute_signed_distance
from mvbev.tracking.options import IdentityOptions

VELOCITY_WINDOW_S = 0.6  # at each end of a track
MIN_EXTRAPOLATION_S, EXTRAPOLATED_STEP_COUNT = 0.5, 2
MAX_LINE_TRANSIT_S = 2.0  # for a track that starts or ends within the hysteresis of a line
MIN_EDGE_DWELL_S = 2.0  # for a visit that stays within the hysteresis of one edge of a zone
MIN_ABSENCE_S = 1.0  # clear of a zone, to end a visit
MAX_SAME_EDGE_ANGLE = math.radians(45)
# After a gap in a person's track, the path is unknown if it ends or resumes at the area's edge, or
# resumes too far away for the person to have been hidden.
MIN_EXIT_GAP_S, EDGE_MARGIN_M = 2.5, IdentityOptions.edge_margin_m
MIN_JUMP_GAP_S, MIN_JUMP_M = 5.5, 5.0
CLEAR, OUTER_MARGIN, INNER_MARGIN, CORE = range(4)  # a position relative to a zone

PathRows = Float[np.ndarray, "_rows 4"]  # the fields of `PathPoint`


class PathPoint(NamedTuple):
    time: float
    x: float
    y: float
    frame: float

    def interpolate(self, end: "PathPoint", fraction: float) -> "PathPoint":
        """The frame is the nearer point's, so that the track has a row in it."""
        time, x, y = (a + fraction * (b - a) for a, b in zip(self[:3], end[:3], strict=True))
        return PathPoint(time, x, y, (self if fraction < 0.5 else end).frame)


class Event(NamedTuple):
    time: float
    frame: int
    id: int
    kind: str  # crossing, entry or exit
    name: str  # of the line or zone
    direction: str  # one of the line's two; in or appeared; out or disappeared
    x: float
    y: float
    class_name: str


@dataclasses.dataclass(slots=True)
class _Transit:
    """A track's passage through the hysteresis band of a line. Left is 1, and right is -1."""

    origin_side: int  # 0 if the track started in the band
    start_s: float
    net_crossing_count: int = 0
    crossing: PathPoint | None = None


@dataclasses.dataclass(slots=True)
class _Visit:
    entry: PathPoint
    entry_edge: complex  # its direction, as a unit vector
    is_confirmed: bool = False
    exit: PathPoint | None = None  # None while inside
    clear_since_s: float = math.inf


@dataclasses.dataclass(slots=True)
class _Track:
    id: int
    start_s: float
    rows: PathRows  # all of them until `is_started`, and then the last `VELOCITY_WINDOW_S`
    class_name: str = ""
    is_started: bool = False
    transits: dict[str, _Transit] = dataclasses.field(default_factory=dict)
    visits: dict[str, _Visit] = dataclasses.field(default_factory=dict)


class _Batch(NamedTuple):
    """Consecutive rows of several tracks. Segment `i` leads from row `i` to row `i + 1`."""

    tracks: Sequence[_Track]
    rows: PathRows
    track_indices: Int[np.ndarray, "rows"]
    is_segment: Bool[np.ndarray, "segments"]  # false between two tracks

    def get_segment(self, index: int) -> tuple[_Track, PathPoint, PathPoint]:
        start, end = self.rows[index : index + 2].tolist()
        return self.tracks[self.track_indices[index]], PathPoint(*start), PathPoint(*end)


class EventFinder:
    """Keeps a constant amount of state for each track that has not ended."""

    def __init__(self, site: Site, track_timeout_s: float = math.inf) -> None:
        """A track ends once it has had no row for `track_timeout_s`."""
        self._site, self._track_timeout_s = site, track_timeout_s
        self._tracks: dict[int, _Track] = {}
        self._events: list[Event] = []
        self._first_step_s, self._last_step_s = math.inf, -math.inf
        self._min_interval_s = math.inf  # between steps
        self._zone_regions = {}  # by name: the regions from `OUTER_MARGIN` to `CORE`
        for name, corners in site.zones.items():
            polygon = shapely.make_valid(shapely.Polygon(corners), method="structure")
            regions = [polygon.buffer(site.hysteresis), polygon, polygon.buffer(-site.hysteresis)]
            shapely.prepare(regions)
            self._zone_regions[name] = regions

    def add_rows(
        self,
        ids: Int[np.ndarray, "rows"],
        rows: PathRows,
        class_names: np.ndarray,
        step_times: Float[np.ndarray, "steps"],
    ) -> list[Event]:
        """Returns the events that these steps confirm. They follow those of the previous call."""
        self._first_step_s = min(self._first_step_s, step_times[0])
        intervals_s = np.diff(step_times, prepend=self._last_step_s)
        self._min_interval_s = min(self._min_interval_s, intervals_s.min())
        self._last_step_s = step_times[-1]
        order = np.lexsort((rows[:, 0], ids))
        order, events = order[np.isfinite(rows[order, 1])], []
        is_return = self._find_returns(ids[order], rows[order])
        totals, starts = is_return.cumsum(), ids[order].searchsorted(ids[order])
        return_counts = totals - totals[starts] + is_return[starts]  # within each track
        for count in range(return_counts.max(initial=0) + 1):
            is_selected = return_counts == count
            if returning_ids := ids[order[is_selected & is_return]].tolist():
                events += self._end_tracks([self._tracks[x] for x in returning_ids])
            self._extend_tracks(order[is_selected], ids, rows, class_names)
        deadline_s = self._last_step_s - self._track_timeout_s
        events += self._end_tracks([x for x in self._tracks.values() if x.rows[-1, 0] < deadline_s])
        return sorted(events, key=lambda event: event.time)

    def end_tracks(self) -> list[Event]:
        """Returns the remaining events. `add_rows` may then start another run."""
        events = self._end_tracks(list(self._tracks.values()))
        self._first_step_s = math.inf
        return events

    def _find_returns(
        self, ids: Int[np.ndarray, "rows"], rows: PathRows
    ) -> Bool[np.ndarray, "rows"]:
        """Selects the rows at which a person who left is re-identified. `ids` are sorted."""
        if self._site.is_y_down:  # a vehicle's gap is an occlusion on its road
            return np.zeros(len(ids), bool)
        previous = np.roll(rows, 1, axis=0)
        for track_id, index in zip(*np.unique(ids, return_index=True), strict=True):
            track = self._tracks.get(track_id)
            previous[index] = track.rows[-1] if track else rows[index]
        gaps_s, dx, dy = (rows - previous)[:, :3].T
        gaps_s[gaps_s < 2.5 * self._min_interval_s] = 0  # at a low sampling rate
        interior = self._site.area.expand(-EDGE_MARGIN_M)
        is_exit = gaps_s > MIN_EXIT_GAP_S
        is_exit[is_exit] = ~interior.contains(
            np.stack([rows[is_exit], previous[is_exit]])[..., 1:3]
        ).all(0)
        return is_exit | ((gaps_s > MIN_JUMP_GAP_S) & (np.hypot(dx, dy) > MIN_JUMP_M))

    def _extend_tracks(
        self,
        order: Int[np.ndarray, "selected"],
        ids: Int[np.ndarray, "rows"],
        rows: PathRows,
        class_names: np.ndarray,
    ) -> None:
        """Adds the rows that `order` selects and sorts by id and time."""
        track_ids, starts = np.unique(ids[order], return_index=True)
        paths = []
        for track_id, indices in zip(track_ids.tolist(), np.split(order, starts[1:]), strict=False):
            track = self._tracks.setdefault(
                track_id, _Track(track_id, rows[indices[0], 0], rows[:0])
            )
            path = np.concatenate([track.rows, rows[indices]])
            track.class_name, track.rows = str(class_names[indices[-1]]), path
            if track.is_started:
                paths.append((track, path[-len(indices) - 1 :]))
            elif path[-1, 0] - path[0, 0] >= VELOCITY_WINDOW_S:
                paths.append((track, self._start_track(track)))
            window_length = (path[-1, 0] - path[:, 0] < VELOCITY_WINDOW_S).sum() + 1
            track.rows = path[-window_length:].copy()
        self._follow_paths(paths)

    def _start_track(self, track: _Track) -> PathRows:
        path, track.is_started = track.rows, True
        if path[0, 0] > self._first_step_s:
            path = np.concatenate([self._extrapolate_path(path), path])
        for name, (_, polygon, _) in self._zone_regions.items():
            if shapely.contains_xy(polygon, *path[0, 1:3]):
                first = self._select_end(name, track.rows[0], path[0])
                track.visits[name] = _Visit(first, 0, is_confirmed=True)
                self._add_event(track, first, "entry", name, "appeared")
        return path

    def _end_tracks(self, tracks: Sequence[_Track]) -> list[Event]:
        paths = []
        for track in tracks:
            path = track.rows[-1:] if track.is_started else self._start_track(track)
            if path[-1, 0] < self._last_step_s:
                path = np.concatenate([path, self._extrapolate_path(track.rows[::-1])])
            paths.append((track, path))
        self._follow_paths(paths)
        for track, path in paths:
            for name, transit in track.transits.items():
                if track.rows[-1, 0] - transit.start_s <= MAX_LINE_TRANSIT_S:
                    self._end_transit(track, name, transit, -transit.origin_side)
            for name, visit in track.visits.items():
                self._confirm_visit(track, name, visit)
                point = visit.exit or self._select_end(name, track.rows[-1], path[-1])
                self._add_event(track, point, "exit", name, "out" if visit.exit else "disappeared")
            del self._tracks[track.id]
        events, self._events = self._events, []
        return sorted(events, key=lambda event: event.time)

    def _select_end(
        self, zone_name: str, row: np.ndarray, extrapolated_row: np.ndarray
    ) -> PathPoint:
        """Returns where a track appears or disappears in a zone: at its own `row`, if possible."""
        is_inside = shapely.contains_xy(self._zone_regions[zone_name][1], *row[1:3])
        return PathPoint(*(row if is_inside else extrapolated_row).tolist())

    def _extrapolate_path(self, rows: PathRows) -> PathRows:
        """Returns a row beyond `rows[0]` if that lies outside the area, or no row.

        Nothing is tracked there, so a line on the area's edge would never be crossed without it.
        """
        elapsed_s = np.abs(rows[:, 0] - rows[0, 0])
        index = elapsed_s.searchsorted(VELOCITY_WINDOW_S)
        if index == len(rows):
            return rows[:0]
        change, area, hysteresis = (
            rows[0, :3] - rows[index, :3],
            self._site.area,
            self._site.hysteresis,
        )
        factor = max(EXTRAPOLATED_STEP_COUNT / index, MIN_EXTRAPOLATION_S / elapsed_s[index])
        if (distance := math.hypot(*change[1:])) > hysteresis:
            factor += hysteresis / distance  # allows for the noise in the end's position
        row = rows[:1] + np.r_[factor * change, 0]
        was_inside = area.expand(2 * hysteresis).contains(rows[0, 1:3])
        return row if was_inside and not area.contains(row[0, 1:3]) else rows[:0]

    def _follow_paths(self, paths: Sequence[tuple[_Track, PathRows]]) -> None:
        if not paths:
            return
        tracks, rows = zip(*paths, strict=True)
        indices = np.arange(len(tracks)).repeat([len(x) for x in rows])
        batch = _Batch(tracks, np.concatenate(rows), indices, np.diff(indices) == 0)
        for name in self._site.lines:
            self._find_crossings(batch, name)
        for name in self._site.zones:
            self._find_visits(batch, name)
        for track, path in paths:
            for name in list(track.visits):
                self._apply_visit_timeouts(track, name, path[-1, 0])

    def _find_crossings(self, batch: _Batch, name: str) -> None:
        positions, line = batch.rows[:, 1:3], self._site.lines[name]
        distances = (positions - line[0]) @ self._site.compute_left_normal(name)
        sides = np.sign(distances).astype(int) * (np.abs(distances) > self._site.hysteresis)
        raw_changes = np.diff((distances > 0).astype(int))
        indices = np.flatnonzero(batch.is_segment & ((np.diff(sides) != 0) | (raw_changes != 0)))
        is_between_ends = _is_straddling(line, positions[indices], positions[indices + 1])
        for index, is_on_line in zip(indices.tolist(), is_between_ends.tolist(), strict=True):
            track, start, end = batch.get_segment(index)
            transit = track.transits.setdefault(name, _Transit(int(sides[index]), start.time))
            if raw_changes[index] and is_on_line:
                before, after = distances[index : index + 2].tolist()
                transit.net_crossing_count += int(raw_changes[index])
                transit.crossing = start.interpolate(end, before / (before - after))
            if side := int(sides[index + 1]):
                del track.transits[name]
                if transit.origin_side or end.time - track.start_s <= MAX_LINE_TRANSIT_S:
                    self._end_transit(track, name, transit, side)

    def _end_transit(self, track: _Track, name: str, transit: _Transit, side: int) -> None:
        if (
            transit.crossing
            and side != transit.origin_side
            and side * transit.net_crossing_count > 0
        ):
            direction = self._site.get_directions(name)[side < 0]
            self._add_event(track, transit.crossing, "crossing", name, direction)

    def _find_visits(self, batch: _Batch, name: str) -> None:
        positions, regions = batch.rows[:, 1:3], self._zone_regions[name]
        depths = np.sum([shapely.contains_xy(region, positions) for region in regions], axis=0)
        intersections = _intersect_edges(self._site.zones[name], positions, batch.is_segment)
        depth_changes = np.flatnonzero(batch.is_segment & (np.diff(depths) != 0))
        for index in sorted({*depth_changes.tolist(), *intersections}):
            (track, start, end), depth = batch.get_segment(index), depths[index + 1]
            edge = 0j
            # Testing between intersections is also right for a path through a corner.
            for (fraction, edge), (next_fraction, _) in itertools.pairwise(
                [*intersections.get(index, ()), (1, 0)]
            ):
                if next_fraction > fraction:
                    middle = start.interpolate(end, (fraction + next_fraction) / 2)
                    is_inside = shapely.contains_xy(regions[1], middle.x, middle.y)
                    self._update_visit(
                        track, name, start.interpolate(end, fraction), edge, is_inside
                    )
            if visit := self._update_visit(track, name, end, edge, depth >= INNER_MARGIN):
                if depth == CORE:
                    self._confirm_visit(track, name, visit)
                is_clear = depth == CLEAR
                visit.clear_since_s = min(visit.clear_since_s, end.time) if is_clear else math.inf

    def _update_visit(
        self, track: _Track, name: str, point: PathPoint, edge: complex, is_inside: bool
    ) -> _Visit | None:
        """Records whether the track is in the zone from `point` on, and returns any open visit."""
        self._apply_visit_timeouts(track, name, point.time)
        if is_inside:
            visit = track.visits.setdefault(name, _Visit(point, edge))
            visit.exit, visit.clear_since_s = None, math.inf
        elif name in track.visits and not (visit := track.visits[name]).exit:
            visit.exit = point
            # Leaving by another side is no jitter, however narrow the zone is.
            if (edge * visit.entry_edge.conjugate()).real < math.cos(MAX_SAME_EDGE_ANGLE):
                self._confirm_visit(track, name, visit)
            if not visit.is_confirmed:
                del track.visits[name]
        return track.visits.get(name)

    def _apply_visit_timeouts(self, track: _Track, name: str, time: float) -> None:
        if not (visit := track.visits.get(name)):
            return
        if time - visit.entry.time >= MIN_EDGE_DWELL_S:
            self._confirm_visit(track, name, visit)
        if visit.exit and time - visit.clear_since_s >= MIN_ABSENCE_S - 1e-6:
            self._add_event(track, visit.exit, "exit", name, "out")
            del track.visits[name]

    def _confirm_visit(self, track: _Track, name: str, visit: _Visit) -> None:
        if not visit.is_confirmed:
            visit.is_confirmed = True
            self._add_event(track, visit.entry, "entry", name, "in")

    def _add_event(
        self, track: _Track, point: PathPoint, kind: str, name: str, direction: str
    ) -> None:
        time = min(max(point.time, self._first_step_s), self._last_step_s)
        # Rounded as in events.csv, so that its rows sum to the counts of every interval.
        time, x, y = (round(float(value), 3) for value in (time, point.x, point.y))
        self._events.append(
            Event(time, int(point.frame), track.id, kind, name, direction, x, y, track.class_name)
        )


def _is_straddling(ends: Iterable[Points], start: Points, end: Points) -> Bool[np.ndarray, "n"]:
    """Returns whether the two `ends` lie on either side of each line from `start` to `end`."""
    first, second = (compute_signed_distance(start, end, point) for point in ends)
    return (np.minimum(first, second) <= 1e-9) & (np.maximum(first, second) >= -1e-9)


def _intersect_edges(
    corners: Points, positions: Points, is_segment: Bool[np.ndarray, "segments"]
) -> dict[int, list[tuple[float, complex]]]:
    """Maps each segment that meets an edge to its sorted (fraction, edge direction) pairs."""
    starts, ends = positions[:-1], positions[1:]
    is_near = (np.maximum(starts, ends) >= corners.min(0)) & (
        np.minimum(starts, ends) <= corners.max(0)
    )
    indices = np.flatnonzero(is_segment & is_near.all(1))
    if not len(indices):
        return {}
    starts, ends = starts[indices], ends[indices]
    intersections: dict[int, list[tuple[float, complex]]] = {}
    for edge in zip(corners, np.roll(corners, -1, 0), strict=True):
        before, after = (compute_signed_distance(*edge, points) for points in (starts, ends))
        hits = np.flatnonzero((before * after <= 0) & (before != after))
        for hit in hits[_is_straddling(edge, starts[hits], ends[hits])] if len(hits) else ():
            direction = complex(*(edge[1] - edge[0]))
            intersections.setdefault(int(indices[hit]), []).append(
                (float(before[hit] / (before[hit] - after[hit])), direction / abs(direction))
            )
    return {index: sorted(pairs, key=lambda x: x[0]) for index, pairs in intersections.items()}
