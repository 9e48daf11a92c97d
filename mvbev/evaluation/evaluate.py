"""Runs a model on a split: to write its tracks and scores, or to select its threshold."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import grain
import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d
from tqdm import tqdm

from mvbev.errors import InputError
from mvbev.evaluation import error_analysis
from mvbev.evaluation.split import PREFETCH, Split
from mvbev.files import acquire_lock, open_atomically, write_atomically
from mvbev.metrics import scores
from mvbev.metrics.pairs import Counts
from mvbev.model_file import Model
from mvbev.pipeline.cache import MAX_SCORE_FLOOR, DetectionCache
from mvbev.pipeline.detector import Detector, create_pipeline, detect_steps, open_detector
from mvbev.pipeline.tracking import DetectedStep, select_detections
from mvbev.readers.images import encode_image
from mvbev.readers.track_files import read_tracks, write_motchallenge, write_tracks
from mvbev.records import Step, Tracks
from mvbev.result_directory import stage_results
from mvbev.tracking.options import DEFAULT_OPTIONS
from mvbev.viz.bev import plot_trajectories
from mvbev.viz.video import draw, write_video

METRICS_FILE, ERRORS_FILE = "metrics.json", "errors.csv"
FILES = ("labels/{}.csv", "detections/{}.csv", "{}.csv", "refined/{}.csv", "{}.png", "{}.mp4")
MOTCHALLENGE_FILE = "{}.txt"  # for boxes
MAP_FILES = ("{}_trajectories.png", "{}_errors.png")  # for points

THRESHOLDS = np.arange(5, 96) / 100


def evaluate_model(
    model: Model, split: Split, output_directory: Path, cache: DetectionCache
) -> dict[str, Any]:
    """Returns the content of `METRICS_FILE`. `cache` must be for `model` and `split`."""
    patterns = (*FILES, *(MAP_FILES if split.area else [MOTCHALLENGE_FILE]))
    names = [METRICS_FILE, ERRORS_FILE]
    names += [file.format(name) for name in split.sequences for file in patterns]
    if len(set(names)) < len(names):
        raise InputError(
            f"Two of the files of sequences {', '.join(split.sequences)} would have the same name, "
            f"or that of {ERRORS_FILE}. Rename one sequence."
        )
    online_counts, refined_counts, errors = {}, {}, {}
    with acquire_lock(output_directory), stage_results(output_directory, names) as staged:
        for name in split.sequences:
            online_counts[name], refined_counts[name], errors[name] = _evaluate_sequence(
                model, split, name, staged.directory, cache
            )
        metrics = scores.summarise_counts(online_counts, split.is_model_labelled)
        metrics["refined"] = scores.summarise_counts(refined_counts)
        error_analysis.write_errors(staged.directory / ERRORS_FILE, errors, not split.area)
        if split.area:
            metrics["by_view_count"] = error_analysis.summarise_by_view_count(errors)
        write_atomically(
            staged.directory / METRICS_FILE, f"{json.dumps(metrics, indent=2)}\n".encode()
        )
    return metrics


def _evaluate_sequence(
    model: Model, split: Split, name: str, directory: Path, cache: DetectionCache
) -> tuple[Counts, Counts, error_analysis.SequenceErrors]:
    """Returns the counts of the online and of the refined tracks, and the former's errors."""
    steps, area = split.sequences[name], split.area
    weak_score = model.threshold * DEFAULT_OPTIONS.association.weak_score_ratio
    detector = open_detector(model, area, min(weak_score, MAX_SCORE_FLOOR))
    pipeline = create_pipeline(detector, model.threshold)
    detected_steps, labels = _detect_sequence(
        detector, name, steps, cache if detector.is_cacheable else None
    )
    tracks = pipeline.add_steps(detected_steps).get_online_tracks()
    # Our tracker is part of the detector: earlier steps decide which peaks are reported.
    detections = (
        tracks
        if model.config["tracker"] == "ours"
        else select_detections(detected_steps, model.threshold)
    )

    *csv_paths, image_path, video_path = (directory / file.format(name) for file in FILES)
    tables = labels, detections, tracks, pipeline.refine_tracks()
    for path, rows, with_ids in zip(csv_paths, tables, (True, False, True, True), strict=True):
        write_tracks(path, rows, with_ids=with_ids)
    # Scored as written, so that mvbev.score reproduces the metrics.
    labels, detections, online, refined = map(read_tracks, csv_paths)

    if tracking_counts := scores.count_tracks(labels, online):
        scored_labels = scores.select_scored_rows(labels, online)[0]
        errors = scores.find_tracking_errors(labels, online)
    else:
        scored_labels, errors = labels, scores.find_detection_errors(labels, detections)
    track_counts = np.bincount(tracks.steps, minlength=len(steps))
    busiest_step = steps[int(track_counts.argsort(stable=True)[-1])]  # the last has longer trails
    write_atomically(image_path, encode_image(draw(busiest_step, tracks, area, errors), ".png"))
    write_video(video_path, steps.to_iter_dataset(PREFETCH), tracks, area, errors)
    sequence_errors = error_analysis.SequenceErrors(scored_labels, errors, busiest_step.cameras)
    if area:
        figures = (
            plot_trajectories(busiest_step.cameras, tracks, area),
            error_analysis.plot_errors(sequence_errors, area),
        )
        for pattern, figure in zip(MAP_FILES, figures, strict=True):
            with open_atomically(directory / pattern.format(name)) as file:
                figure.savefig(file, format="png")
    else:
        write_motchallenge(directory / MOTCHALLENGE_FILE.format(name), tracks)
    return (
        scores.count_detections(labels, detections) | tracking_counts,
        scores.count_detections(labels, refined) | scores.count_tracks(labels, refined),
        sequence_errors,
    )


def tune_threshold(model: Model, split: Split) -> Model:
    if not split.sequences:
        return model
    error_counts = np.zeros(len(THRESHOLDS))
    for name, steps in split.sequences.items():
        detector = open_detector(model, split.area, THRESHOLDS[0])
        detected_steps, labels = _detect_sequence(detector, name, steps)
        for index, threshold in enumerate(THRESHOLDS):
            detections = (  # the rows that evaluation scores
                create_pipeline(detector, threshold).add_steps(detected_steps).get_online_tracks()
                if model.config["tracker"] == "ours"
                else select_detections(detected_steps, threshold)
            )
            counts = scores.count_detections(labels, detections)
            error_counts[index] += counts["detection_fp"] + counts["detection_fn"]
    return dataclasses.replace(model, threshold=select_threshold(error_counts))


def select_threshold(error_counts: Float[np.ndarray, "thresholds"]) -> float:
    """Minimizes the smoothed counts, so the result is inside a plateau and not at its edge."""
    smoothed_counts = gaussian_filter1d(error_counts, 5, mode="nearest")
    best_thresholds = THRESHOLDS[np.isclose(smoothed_counts, smoothed_counts.min())]
    return float(best_thresholds[len(best_thresholds) // 2])


def _detect_sequence(
    detector: Detector,
    name: str,
    steps: grain.MapDataset[Step],
    cache: DetectionCache | None = None,
) -> tuple[list[DetectedStep], Tracks]:
    """Returns each step's detections, and the labels."""
    min_score, detected_steps, labels = detector.model.threshold, [], {}
    cached = cache and cache.load_detections(name, min_score)
    title = f"Reading {name} (cached detections)" if cached else f"Detecting {name}"
    progress = tqdm(steps.to_iter_dataset(PREFETCH), title, len(steps))
    pairs = zip(progress, cached, strict=True) if cached else detect_steps(detector, progress)
    for step, detections in pairs:
        detected_steps.append(DetectedStep(step.frame, step.time, detections))
        if step.labels is not None:
            labels[step.frame] = step.labels.rows()
    if cache and not cached:
        cache.save_detections(name, min_score, [step.detections for step in detected_steps])
    return detected_steps, Tracks.from_frames(labels)
