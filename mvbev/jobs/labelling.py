"""The job of `mvbev.label`: writes the zero-shot method's refined tracks as training labels."""

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from tabulate import tabulate
from tqdm import tqdm

from mvbev.errors import InputError
from mvbev.jobs.footage import detect_zero_shot, enable_frame_cache, open_zero_shot_detector
from mvbev.jobs.rig import make_camera_tables
from mvbev.pipeline.tracking import select_detections
from mvbev.readers.cache_file import CACHE_DIRECTORY_NAME
from mvbev.readers.track_files import write_tracks
from mvbev.records import MODEL_LABELLED_COLUMN, Tracks
from mvbev.scenes.datasets import get_uncertain_labels_path
from mvbev.scenes.scene import open_scene
from mvbev.scenes.timeline import GROUND_RATE_HZ, SynchronizedFrames, count_steps
from mvbev.zero_shot.detector import NO_AGREEMENT_MESSAGE

SEGMENT_STEP_COUNT = 30  # consecutive steps: enough for refinement to correct the detector
# A detection with this score, and further than this from every label, is an uncertain label.
MIN_UNCERTAIN_SCORE, MIN_UNCERTAIN_DISTANCE_M = 0.2, 0.3


def label_scene(scene_path: Path, labels_path: Path, max_step_count: int, weights: str) -> str:
    """Returns the summary. `weights` is the person detector's repository ID or directory."""
    _roll_back_label_files(labels_path)
    # Never replaced, because the user may have corrected an earlier run's labels.
    paths = labels_path, get_uncertain_labels_path(labels_path)
    if existing := " and ".join(str(path) for path in paths if path.exists()):
        raise InputError(f"This would replace {existing}. Remove that, or change --out.")
    cache_directory = labels_path.parent / CACHE_DIRECTORY_NAME
    scene = enable_frame_cache(open_scene(scene_path), cache_directory)
    if scene.is_aerial or scene.sources[0].video.is_stream:
        raise InputError(f"{scene_path} must have cameras whose sources are recordings.")
    labels_path.parent.mkdir(parents=True, exist_ok=True)
    detector, views = open_zero_shot_detector(
        scene, weights, GROUND_RATE_HZ, cache_directory, labels_path.parent, max_step_count
    )
    total_count = count_steps(views.scene, GROUND_RATE_HZ)
    frame_sets = _select_segments(
        views.iterate_timeline(GROUND_RATE_HZ), total_count, max_step_count
    )
    step_count = min(max_step_count, total_count)
    steps = list(tqdm(detect_zero_shot(detector, frame_sets), "Labelling", step_count, unit="step"))
    for start_s, end_s in detector.uncovered_ranges_s:  # these steps are unlabelled, not empty
        steps = [step for step in steps if not start_s <= round(step.time, 3) <= end_s]
    # Refinement drops coasted rows, so every label is a detection or lies between two.
    tracks = detector.create_pipeline().add_steps(steps).refine_tracks()
    if not len(tracks.ids):
        raise InputError(f"{scene_path}: {NO_AGREEMENT_MESSAGE}")

    columns = {"time": tracks.columns["time"], MODEL_LABELLED_COLUMN: np.ones(len(tracks.ids))}
    uncertain_labels = _select_unmatched(select_detections(steps, MIN_UNCERTAIN_SCORE), tracks)
    _write_label_files(labels_path, dataclasses.replace(tracks, columns=columns), uncertain_labels)
    tables = make_camera_tables(views.scene).values()
    summary = f"{len(steps)} model-labelled steps are in {labels_path}"
    return "\n".join([*(tabulate(rows, "firstrow") for rows in tables), summary])


def _select_segments(
    frame_sets: Iterator[SynchronizedFrames], total_count: int, step_count: int
) -> Iterator[SynchronizedFrames]:
    """Yields `step_count` of the `total_count` steps, in evenly spaced segments."""
    segments = np.array_split(np.arange(step_count), math.ceil(step_count / SEGMENT_STEP_COUNT))
    offsets = np.linspace(0, max(total_count - step_count, 0), len(segments)).astype(int)
    indices = set(np.concatenate(list(map(np.add, segments, offsets))).tolist())
    return (frame_set for index, frame_set in enumerate(frame_sets) if index in indices)


def _get_staging_path(labels_path: Path) -> Path:
    return labels_path.with_name(f".{labels_path.name}.staged")


def _write_label_files(labels_path: Path, labels: Tracks, uncertain_labels: Tracks) -> None:
    """Writes both files or neither. Renaming the staged labels commits the pair."""
    staging_path = _get_staging_path(labels_path)
    try:
        write_tracks(staging_path, labels)
        write_tracks(get_uncertain_labels_path(labels_path), uncertain_labels, with_ids=False)
        staging_path.replace(labels_path)
    finally:
        _roll_back_label_files(labels_path)


def _roll_back_label_files(labels_path: Path) -> None:
    """Removes what an interrupted `_write_label_files` left, even if its process was killed."""
    if _get_staging_path(labels_path).exists() and not labels_path.exists():
        get_uncertain_labels_path(labels_path).unlink(missing_ok=True)
        _get_staging_path(labels_path).unlink()


def _select_unmatched(detections: Tracks, labels: Tracks) -> Tracks:
    is_unmatched = np.zeros(len(detections.ids), bool)
    for frame in np.unique(detections.frames):
        rows = detections.get_frame_slice(frame)
        distances = cdist(detections.places[rows], labels.places[labels.get_frame_slice(frame)])
        is_unmatched[rows] = distances.min(1, initial=np.inf) > MIN_UNCERTAIN_DISTANCE_M
    return detections.where(is_unmatched)
