"""Detections to online tracks to refined tracks. Every command and the API track through this."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from mvbev.geometry.grid import Area
from mvbev.readers.mapped_tracks import (
    CHUNK_ROW_COUNT,
    count_rows,
    iterate_chunks,
    list_distinct,
    release_pages,
    sample_column,
    store_tracks,
)
from mvbev.records import CLASS_INDEX, Detections, Rows, Tracked, Tracks
from mvbev.tracking.camera_motion import CameraMotion
from mvbev.tracking.likelihood import LikelihoodAssociation
from mvbev.tracking.options import DEFAULT_OPTIONS, TrackerOptions
from mvbev.tracking.refinement import assign_majority_class
from mvbev.tracking.tracker import AssociationStrategy, Tracker
from mvbev.tracking.windows import STEP_ROW_COUNT, WindowedRefiner

NOMINAL_STEP_S = 0.5
MAX_EMPTY_STEP_COUNT = 30 * DEFAULT_OPTIONS.life_cycle.lost_track_timeout_s  # at 30 Hz

Frames = Int[np.ndarray, "frames"]
Times = Float[np.ndarray, "frames"]


class DetectedStep(NamedTuple):
    frame: int
    time: float
    detections: Detections


class Pipeline:
    """Tracks one sequence, with our tracker unless `paper_association` is given."""

    def __init__(
        self,
        threshold: float,
        area: Area | None = None,
        options: TrackerOptions = DEFAULT_OPTIONS,
        paper_association: AssociationStrategy | None = None,
    ) -> None:
        self.threshold, self.options = threshold, options
        self.min_score = compute_min_score(threshold, options, paper_association is None)
        self.tracker = Tracker(paper_association or LikelihoodAssociation(threshold, area, options))
        self._was_kept = np.zeros(0, bool)  # for each detection of the previous step
        self._records: dict[int, tuple[float, Tracked, np.ndarray | None]] = {}

    def update(self, time: float, detections: Detections) -> Tracked:
        """Returns the online tracks, in constant memory. Scores that are too low are discarded."""
        is_kept = detections.scores >= self.min_score
        if (boxes := detections.tracking_boxes) is not None:
            detections = detections._replace(tracking_boxes=boxes[self._was_kept])
        tracked = self.tracker.update(time, detections.where(is_kept))
        self._was_kept = is_kept
        return tracked

    def add_steps(self, steps: Iterable[DetectedStep]) -> Self:
        """Calls `update`, and records its results for `get_online_tracks` and `refine_tracks`."""
        for frame, time, detections in steps:
            tracked = self.update(time, detections)
            # The embeddings are most of a long recording's memory.
            tracked = tracked._replace(embeddings=tracked.embeddings.astype(np.float16))
            self._records[frame] = time, tracked, detections.camera_motion
        return self

    def get_online_tracks(self) -> Tracks:
        return Tracks.from_frames({frame: x.rows() for frame, (_, x, _) in self._records.items()})

    def refine_tracks(self) -> Tracks:
        refiner = self.create_refiner(online=False)
        chunks = [refiner.add_step(frame, *record) for frame, record in self._records.items()]
        return Tracks.concatenate([*filter(None, chunks), refiner.finish()])

    def create_refiner(self, online: bool) -> "WindowedRefiner | OnlineRows":
        return OnlineRows() if online else WindowedRefiner(self.threshold, self.options)

    def run(self, steps: Iterable[DetectedStep], online: bool) -> Iterator[Tracks]:
        """Yields at least one chunk of refined or online tracks, in bounded memory."""
        refiner = self.create_refiner(online)
        for frame, time, detections in steps:
            tracked = self.update(time, detections)
            if chunk := refiner.add_step(frame, time, tracked, detections.camera_motion):
                yield chunk
        yield refiner.finish()


class OnlineRows:
    """Has the calls of `WindowedRefiner`, and only groups the online rows into chunks."""

    def __init__(self) -> None:
        self._rows: dict[int, Rows] = {}
        self._row_count = 0
        self._classes: dict[int, float] = {}  # by id: the majority in the track's first chunk

    def add_step(
        self, frame: int, _time: float, tracked: Tracked, _motion: object
    ) -> Tracks | None:
        self._rows[frame] = tracked.rows()
        self._row_count += len(tracked.ids) + STEP_ROW_COUNT
        return self.finish() if self._row_count > CHUNK_ROW_COUNT else None

    def finish(self) -> Tracks:
        tracks = assign_majority_class(Tracks.from_frames(self._rows))
        self._rows, self._row_count = {}, 0
        if (classes := tracks.columns.get(CLASS_INDEX)) is not None:
            classes[:] = list(map(self._classes.setdefault, tracks.ids.tolist(), classes.tolist()))
        return tracks


def compute_min_score(threshold: float, options: TrackerOptions, is_our_tracker: bool) -> float:
    """Our tracker continues tracks with detections below `threshold`. The papers' do not."""
    return threshold * (options.association.weak_score_ratio if is_our_tracker else 1)


def select_detections(steps: Iterable[DetectedStep], min_score: float) -> Tracks:
    return Tracks.from_frames({n: x.where(x.scores >= min_score).rows() for n, _, x in steps})


def track_detections(
    rows: Tracks,
    frames: Frames,
    times: Times,
    threshold: float | None = None,
    online: bool = False,
    camera_motions: Sequence[CameraMotion | None] = (),
) -> Tracks:
    """Runs one step for each of `frames`, whose `camera_motions` are since the previous step."""
    scores = sample_column(rows, "score")
    # The tracker expects probabilities, and some detectors write percentages.
    score_scale, threshold = max(scores.max(initial=1), 1), threshold or estimate_threshold(scores)
    unit_m = _estimate_length_unit(rows, threshold, frames, times)
    min_score = compute_min_score(threshold, DEFAULT_OPTIONS, True)
    has_shapes = "heading" in rows.columns and not count_rows(
        rows, lambda x: (x.columns["score"] >= min_score) & ~np.isfinite(x.shapes).all(1)
    )
    class_names = None
    if "class" in rows.columns:  # the empty name sorts first, and gets the index -1
        class_names = np.union1d(list_distinct(rows, lambda x: x.columns["class"]), [""])

    def iterate_detections() -> Iterator[Detections]:
        start, remaining_count = 0, len(rows.ids)
        for chunk in iterate_chunks(rows):
            detections = Detections(
                chunk.places / unit_m,
                chunk.columns["score"] / score_scale,
                chunk.places[:, :0],
                chunk.shapes if has_shapes else None,
            )
            if class_names is not None:
                indices = class_names.searchsorted(chunk.columns["class"]) - 1
                detections = detections._replace(class_indices=indices)
            remaining_count -= len(chunk.ids)
            stop = frames.searchsorted(chunk.frames[-1] if remaining_count else np.inf, "right")
            yield from (detections.where(chunk.get_frame_slice(x)) for x in frames[start:stop])
            start = stop

    def restore_units(tracks: Tracks) -> Tracks:
        factors = {"score": score_scale, "speed": unit_m}
        columns = {name: values * factors.get(name, 1) for name, values in tracks.columns.items()}
        if class_names is not None and CLASS_INDEX in columns:
            columns["class"] = class_names[columns.pop(CLASS_INDEX).astype(int) + 1]
        return dataclasses.replace(tracks, places=tracks.places * unit_m, columns=columns)

    motions = camera_motions or itertools.repeat(None)
    steps = (
        DetectedStep(frame, time, x._replace(camera_motion=motion))
        for frame, time, x, motion in zip(
            frames, times, iterate_detections(), motions, strict=False
        )
    )
    return store_tracks(map(restore_units, Pipeline(threshold / score_scale).run(steps, online)))


def estimate_threshold(scores: Float[np.ndarray, "rows"]) -> float:
    """Returns half of the 99th percentile of the positive scores."""
    return float(np.quantile(scores[scores > 0], 0.99) if (scores > 0).any() else 1) / 2


def find_frame_spacing(rows: Tracks) -> tuple[Frames, int | None]:
    """Returns the frames, and their median spacing if every gap is a multiple of it."""
    frames = rows.listed_frames
    frames = list_distinct(rows, lambda x: x.frames) if frames is None else frames
    gaps = np.diff(frames)
    spacing = int(np.quantile(gaps, 0.5, method="lower")) if len(gaps) else 1
    return frames, None if (gaps % spacing).any() else spacing


def list_step_frames(rows: Tracks) -> Frames:
    """Includes the empty frames of each gap that a track could span."""
    frames, spacing = find_frame_spacing(rows)
    if not spacing:
        return frames
    gaps = np.diff(frames)
    gap_indices = np.flatnonzero((gaps > spacing) & (gaps <= MAX_EMPTY_STEP_COUNT * spacing))
    gap_frames = [np.arange(frames[index], frames[index + 1], spacing) for index in gap_indices]
    return np.unique(np.concatenate([frames, *gap_frames]))


def _estimate_length_unit(rows: Tracks, threshold: float, frames: Frames, times: Times) -> float:
    """Returns the metres per tracker unit: above 1 for points that move faster than pedestrians."""
    if rows.are_boxes:
        return 1
    lag = max(int(times.searchsorted(times[0] + NOMINAL_STEP_S, "right")) - 1, 1)
    relative_distances = []
    for index in range(0, len(frames) - lag, max(len(frames) // 200, 1)):
        steps = (rows.where(rows.get_frame_slice(x)) for x in frames[[index, index + lag]])
        before, after = (x.places[x.columns["score"] >= threshold] for x in steps)
        release_pages()
        if len(before) and len(after):
            walkable_m = 0.3 + 0.7 * (times[index + lag] - times[index])
            relative_distances.append(KDTree(before).query(after)[0] / walkable_m)
    return max(np.median(np.concatenate(relative_distances)), 1) if relative_distances else 1
