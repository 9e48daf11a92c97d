"""Refines a recording of any length in bounded memory, in overlapping time windows."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mvbev.records import CLASS_INDEX, Tracked, Tracks
from mvbev.tracking.camera_motion import CameraMotion
from mvbev.tracking.options import DEFAULT_OPTIONS, TrackerOptions
from mvbev.tracking.refinement import refine_tracks
from mvbev.tracking.relinking import Embeddings

ROW_INDEX = "row_index"  # a temporary column, which maps refined rows to the window's rows
STEP_ROW_COUNT = 5  # a buffered step's own memory, in rows


class _Step(NamedTuple):
    frame: int
    time: float
    camera_motion: CameraMotion | None


class _Context(NamedTuple):
    """The rows that the next window starts with."""

    tracks: Tracks  # online
    embeddings: Embeddings
    output_ids: Int[np.ndarray, "rows"]  # 0 for a row that was not returned
    output_classes: Int[np.ndarray, "rows"]


class WindowedRefiner:
    """Takes one sequence's online tracks. The returned chunks are consecutive, and share ids."""

    def __init__(self, threshold: float, options: TrackerOptions = DEFAULT_OPTIONS) -> None:
        self._threshold, self._options = threshold, options
        self._steps: list[_Step] = []
        self._pending: dict[int, Tracked] = {}  # by frame
        self._context: _Context | None = None
        self._pending_row_count, self._next_id, self._start_time = 0, 1, -np.inf

    def add_step(
        self, frame: int, time: float, tracked: Tracked, camera_motion: CameraMotion | None = None
    ) -> Tracks | None:
        """Returns refined rows whenever a window is full."""
        options = self._options.refinement
        if camera_motion is None:
            camera_motion = tracked.camera_motion
        self._steps.append(_Step(frame, time, camera_motion))
        self._pending[frame] = tracked._replace(embeddings=tracked.embeddings.astype(np.float16))
        self._pending_row_count += len(tracked.ids) + STEP_ROW_COUNT
        # At least half of a window is new, so the overlap at most doubles the time.
        start_time = max(self._start_time, self._steps[0].time)
        if (
            self._pending_row_count < options.window_row_count
            or time - start_time < 3 * options.window_margin_s
        ):
            return None
        return self._refine_window(time - options.window_margin_s)

    def finish(self) -> Tracks:
        """Returns the remaining rows."""
        return self._refine_window(np.inf) if self._steps else Tracks.from_frames({})

    def _refine_window(self, stop_time: float) -> Tracks:
        """Returns the refined rows from `_start_time` to before `stop_time`."""
        frames, times, camera_motions = zip(*self._steps, strict=True)
        listed_frames, step_times = np.array(frames), np.array(times)
        online, embeddings, output_ids, output_classes = self._collect_rows()
        columns = {**online.columns, ROW_INDEX: np.arange(len(online.ids))}
        refined = refine_tracks(
            dataclasses.replace(online, listed_frames=listed_frames, columns=columns),
            step_times,
            self._threshold,
            embeddings,
            camera_motions,
            self._options,
        )
        refined = refined.where(refined.columns["time"] < stop_time)
        columns = dict(refined.columns)
        rows, is_detected = columns.pop(ROW_INDEX).astype(int), np.isfinite(columns["score"])
        is_new = columns["time"] >= self._start_time

        ids, anchors = self._assign_ids(refined.ids, np.where(is_detected, output_ids[rows], 0))
        if CLASS_INDEX in columns:  # a track keeps the class that it was first returned with
            classes = np.where(anchors < 0, -1, output_classes[rows[anchors]])
            columns[CLASS_INDEX] = np.where(classes < 0, columns[CLASS_INDEX], classes)
            output_classes[rows[is_detected]] = columns[CLASS_INDEX][is_detected]
        output_ids[rows[is_detected & is_new]] = ids[is_detected & is_new]
        is_listed = (step_times >= self._start_time) & (step_times < stop_time)
        chunk = Tracks(refined.frames, ids, refined.places, listed_frames[is_listed], columns)
        self._keep_context(_Context(online, embeddings, output_ids, output_classes), stop_time)
        return chunk.where(is_new)

    def _collect_rows(self) -> _Context:
        """Returns the context's rows, followed by the pending ones."""
        parts = [self._context] if self._context else []
        if self._pending:
            tracks = Tracks.from_frames(
                {frame: x.rows() | (x.link_cues or {}) for frame, x in self._pending.items()}
            )
            embeddings = np.concatenate([x.embeddings for x in self._pending.values()])
            zeros = np.zeros(len(tracks.ids), int)
            parts.append(_Context(tracks, embeddings, zeros, zeros - 1))
        self._pending, self._pending_row_count = {}, 0
        all_tracks, *arrays = zip(*parts, strict=True)
        return _Context(Tracks.concatenate(all_tracks), *map(np.concatenate, arrays))

    def _assign_ids(
        self, window_ids: Int[np.ndarray, "rows"], output_ids: Int[np.ndarray, "rows"]
    ) -> tuple[Int[np.ndarray, "rows"], Int[np.ndarray, "rows"]]:
        """Returns each row's output id, and the row that it continues, or -1.

        A track continues the id whose last returned row it has; of several, the latest.
        """
        last_rows = np.full(window_ids.max(initial=0) + 1, -1)
        known_rows = np.flatnonzero(output_ids)[::-1]
        known_rows = known_rows[np.unique(output_ids[known_rows], return_index=True)[1]]
        np.maximum.at(last_rows, window_ids[known_rows], known_rows)
        anchors = last_rows[window_ids]
        ids, is_started = output_ids[anchors], anchors < 0
        new_ids, indices = np.unique_inverse(window_ids[is_started])
        ids[is_started] = self._next_id + indices
        self._next_id += len(new_ids)
        return ids, anchors

    def _keep_context(self, window: _Context, stop_time: float) -> None:
        """Keeps the rows from one margin before `stop_time`, and the ends of hidden tracks."""
        margin_s = self._options.refinement.window_margin_s
        times: Float[np.ndarray, "rows"] = window.tracks.columns["time"]
        ids = np.unique_inverse(window.output_ids).inverse_indices
        end_times = np.full(len(ids), -np.inf)
        np.maximum.at(end_times, ids, np.where(window.output_ids, times, stop_time))
        identity = self._options.identity
        timeout_s = max(
            identity.hidden_track_timeout_s, identity.reid_timeout_s * window.embeddings.any()
        )
        first_time = stop_time - margin_s - timeout_s
        is_kept = (times >= end_times[ids] - margin_s) & (times >= first_time)
        tracks = dataclasses.replace(window.tracks.where(is_kept), listed_frames=None)
        self._context = _Context(tracks, *(x[is_kept] for x in window[1:]))
        self._steps = [step for step in self._steps if step.time >= first_time]
        self._start_time = stop_time
