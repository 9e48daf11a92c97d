"""The track life cycle: creation, matching, loss and recovery."""

import dataclasses
from collections.abc import Iterator
from typing import Protocol, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from mvbev.errors import InputError
from mvbev.geometry.assignment import Indices, Values, solve_min_cost_assignment
from mvbev.records import UNKNOWN_ID, Detections, Rows, Tracked

Candidates = tuple[Indices, Indices, Values]  # track indices, detection indices and their costs


@dataclasses.dataclass
class TrackState:
    """One array per field, one row per track. Each strategy adds fields in a subclass."""

    ids: Int[np.ndarray, "tracks"]  # UNKNOWN_ID until the track is first reported
    times: Float[np.ndarray, "tracks"]  # of the last hit, as are the next two
    scores: Float[np.ndarray, "tracks"]
    last_embeddings: Float[np.ndarray, "tracks d"]
    hit_counts: Int[np.ndarray, "tracks"]
    miss_counts: Int[np.ndarray, "tracks"]  # steps since the last hit

    def select(self, rows: Bool[np.ndarray, "tracks"] | Int[np.ndarray, "n"]) -> Self:
        """Returns a copy of `rows`. `take` is faster than indexing."""
        indices = rows.nonzero()[0] if rows.dtype == bool else rows
        return type(self)(*[x if x is None else x.take(indices, 0) for x in vars(self).values()])

    def concatenate(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*[x if x is None else np.concatenate([x, y]) for x, y in pairs])

    def set_rows(self, rows: Int[np.ndarray, "n"], other: Self) -> None:
        for values, new_values in zip(vars(self).values(), vars(other).values(), strict=True):
            if values is not None:
                values[rows] = new_values


class AssociationStrategy[State: TrackState](Protocol):
    """A tracker's motion model and costs. `detected` holds each detection as a new track."""

    camera_motion: Float[np.ndarray, "2 3"] | None = None  # if estimated from this step's matches

    def create_tracks(self, base: TrackState, detections: Detections) -> State:
        """Extends `base`, which has one row per detection, with the strategy's fields."""

    def predict_tracks(
        self, tracks: State, time: float, dt: float, detections: Detections
    ) -> State:
        """Returns a copy of `tracks` advanced to `time`, without those that have timed out."""

    def find_candidates(
        self, tracks: State, detected: State, time: float, dt: float
    ) -> Iterator[Candidates]:
        """Yields the allowed pairs of each matching pass."""

    def solve_assignment(
        self, rows: Indices, columns: Indices, costs: Values, /
    ) -> Bool[np.ndarray, "pairs"]:
        return solve_min_cost_assignment(rows, columns, costs)

    def correct_tracks(self, tracks: State, detected: State) -> None:
        """Updates `detected` in place to the new state of `tracks`. They are matched row by row."""

    def select_new(
        self, detected: State, is_unmatched: Bool[np.ndarray, "detections"]
    ) -> Bool[np.ndarray, "detections"]:
        """Selects the detections that start a track."""
        return is_unmatched

    def find_returns(self, tracks: State, new_rows: Indices, time: float) -> Candidates:
        """Returns lost tracks, those of `new_rows` that may take their ids, and the costs."""
        return new_rows[:0], new_rows[:0], np.zeros(0)

    def select_reported(
        self, tracks: State, time: float, is_first_step: bool
    ) -> Bool[np.ndarray, "tracks"]:
        """Selects this step's output. A track that was never reported ends at its first miss."""
        return tracks.miss_counts == 0

    def get_columns(self, tracks: State) -> Rows:
        """Returns `places`, and any further output columns."""

    def get_link_cues(self, tracks: State) -> Rows:
        """Returns columns that refinement reads, and that are not written."""
        return {}


class Tracker:
    """Tracks one sequence. Call `update` for every step in order, even with no detections."""

    def __init__(self, strategy: AssociationStrategy) -> None:
        self._strategy, self._next_id = strategy, 1
        self._tracks: TrackState | None = None
        self.time = -np.inf  # of the last step

    def update(self, time: float, detections: Detections) -> Tracked:
        validate_time(time, self.time)
        strategy, detection_count = self._strategy, len(detections.scores)
        base = TrackState(
            ids=np.full(detection_count, UNKNOWN_ID),
            times=np.full(detection_count, time, float),
            scores=detections.scores,
            last_embeddings=detections.embeddings,
            hit_counts=np.ones(detection_count, int),
            miss_counts=np.zeros(detection_count, int),
        )
        detected = strategy.create_tracks(base, detections)
        if self._tracks is None:
            tracks = detected.select(strategy.select_new(detected, np.ones(detection_count, bool)))
        else:
            predicted = strategy.predict_tracks(self._tracks, time, time - self.time, detections)
            tracks = self._associate_detections(predicted, detected, time, time - self.time)
        is_reported = strategy.select_reported(tracks, time, self._tracks is None)
        if len(new_rows := np.flatnonzero(is_reported & (tracks.ids == UNKNOWN_ID))):
            is_kept = self._assign_ids(tracks, new_rows, time)
            tracks, is_reported = tracks.select(is_kept), is_reported[is_kept]
        self._tracks, self.time = tracks, time
        reported = tracks.select(is_reported)
        columns = {
            "time": np.full(len(reported.ids), time),
            "score": np.where(reported.miss_counts, np.nan, reported.scores),
            **strategy.get_columns(reported),
        }
        return Tracked(
            reported.ids,
            columns.pop("places"),
            columns,
            reported.last_embeddings,
            strategy.camera_motion,
            strategy.get_link_cues(reported),
        )

    def _assign_ids(
        self, tracks: TrackState, new_rows: Indices, time: float
    ) -> Bool[np.ndarray, "tracks"]:
        """Returns the tracks that remain: a lost one is replaced by the one that takes its id."""
        lost_rows, rows, costs = self._strategy.find_returns(tracks, new_rows, time)
        is_return = solve_min_cost_assignment(lost_rows, rows, costs)
        lost_rows, rows = lost_rows[is_return], rows[is_return]
        tracks.ids[rows] = tracks.ids[lost_rows]
        tracks.hit_counts[rows] += tracks.hit_counts[lost_rows]
        new_rows = new_rows[tracks.ids[new_rows] == UNKNOWN_ID]
        tracks.ids[new_rows] = self._next_id + np.arange(len(new_rows))
        self._next_id += len(new_rows)
        return np.bincount(lost_rows, minlength=len(tracks.ids)) == 0

    def _associate_detections(
        self, tracks: TrackState, detected: TrackState, time: float, dt: float
    ) -> TrackState:
        matches, is_unmatched = np.full(len(tracks.ids), -1), np.ones(len(detected.ids), bool)
        for rows, columns, costs in self._strategy.find_candidates(tracks, detected, time, dt):
            if not len(pairs := np.flatnonzero((matches[rows] < 0) & is_unmatched[columns])):
                continue
            pairs = pairs[
                self._strategy.solve_assignment(rows[pairs], columns[pairs], costs[pairs])
            ]
            matches[rows[pairs]], is_unmatched[columns[pairs]] = columns[pairs], False

        rows = np.flatnonzero(matches >= 0)
        tracks.miss_counts += 1
        matched, updated = tracks.select(rows), detected.select(matches[rows])
        self._strategy.correct_tracks(matched, updated)
        updated.ids, updated.hit_counts = matched.ids, matched.hit_counts + 1
        tracks.set_rows(rows, updated)
        if not (is_kept := (tracks.ids != UNKNOWN_ID) | (matches >= 0)).all():
            tracks = tracks.select(is_kept)
        if len(rows) == len(is_unmatched):
            return tracks
        is_new = self._strategy.select_new(detected, is_unmatched)
        return tracks.concatenate(detected.select(is_new))


def validate_time(time: float, previous_time: float) -> None:
    if not previous_time < time < np.inf:
        raise InputError(
            f"Time must increase, but {time} s follows {previous_time} s. Give each step a finite, "
            "later time, and use a new tracker for each sequence."
        )


def select_candidates(
    is_allowed: Bool[np.ndarray, "tracks detections"], costs: Float[np.ndarray, "tracks detections"]
) -> Candidates:
    rows, columns = np.nonzero(is_allowed)
    return rows, columns, costs[rows, columns]
