"""Scores tracks against labels, in files or in memory."""

import collections
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.evaluation.sequence_files import find_benchmark, number_shared_frames, pair_files
from mvbev.metrics import scores
from mvbev.metrics.mismatch import find_mismatches, has_corner_columns, list_frames
from mvbev.metrics.preprocessing import align_classes, list_classes, remove_ignored_rows
from mvbev.readers.columns import POINT, is_normalized
from mvbev.readers.track_files import read_tracks
from mvbev.records import MODEL_LABELLED_COLUMN, UNKNOWN_ID, Tracks


def score_files(
    labels: Path | str,
    tracks: Path | str,
    radius: float = scores.DETECTION_RADIUS_M,
    track_radius: float = scores.TRACK_RADIUS_M,
    image_size: tuple[int, int] | None = None,
) -> dict[str, Any]:
    """Scores two files, or two directories whose files are paired by name.

    `image_size` (width, height) converts normalized boxes to pixels.
    """
    counts, class_counts, is_model_labelled = {}, collections.defaultdict(list), False
    for name, files in pair_files(Path(labels), Path(tracks)).items():
        all_labels, predictions = _read_sequence_pair(*files, image_size)
        is_model_labelled |= MODEL_LABELLED_COLUMN in all_labels.columns
        scored_labels, predictions = remove_ignored_rows(
            all_labels, predictions, find_benchmark(files[0])
        )
        if len(all_labels.ids) and not len(scored_labels.ids):
            raise InputError(
                f"{files[0]}: MOTChallenge's rules ignore every row. A label counts if its "
                "seventh value is not 0 and, in MOT16 to MOT20, its class (the eighth) is 1."
            )
        scored_labels, predictions = align_classes(scored_labels, predictions, str(files[1]))
        for message in find_mismatches(scored_labels, predictions, track_radius):
            report_diagnostic("note", files[1], message)
        counts[name] = _count_sequence(scored_labels, predictions, radius, track_radius)
        for class_name in {*list_classes(scored_labels), *list_classes(predictions)}:
            subset_counts = _count_sequence(
                scored_labels.where(scored_labels.columns["class"] == class_name),
                predictions.where(predictions.columns["class"] == class_name),
                radius,
                track_radius,
            )
            # The full sequence determines the frame count, and whether ids are scored.
            subset_counts["frames"] = counts[name].get("frames", 0)
            class_counts[class_name].append({k: subset_counts.get(k, 0) for k in counts[name]})
    result = scores.summarise_counts(counts, is_model_labelled)
    if len(class_counts) > 1:
        result["classes"] = {
            name: scores.compute_metrics(scores.sum_counts(class_counts[name]))
            for name in sorted(class_counts)
        }
    return result


def score_tracks(
    labels: Tracks,
    tracks: Tracks,
    radius: float = scores.DETECTION_RADIUS_M,
    track_radius: float = scores.TRACK_RADIUS_M,
) -> scores.Metrics:
    """Returns one sequence's metrics."""
    labels, tracks = _match_empty_sequence(labels, tracks), _match_empty_sequence(tracks, labels)
    if labels.are_boxes != tracks.are_boxes:
        raise InputError("Of these labels and tracks, one has boxes and one points.")
    _validate_box_sizes(labels, "labels")
    _validate_box_sizes(tracks, "tracks")
    return scores.compute_metrics(
        _count_sequence(*align_classes(labels, tracks, "tracks"), radius, track_radius)
    )


def _count_sequence(
    labels: Tracks, tracks: Tracks, radius: float, track_radius: float
) -> scores.Counts:
    return scores.count_detections(labels, tracks, radius) | scores.count_tracks(
        labels, tracks, track_radius
    )


def _match_empty_sequence(rows: Tracks, other: Tracks) -> Tracks:
    """A sequence with no rows is comparable with both points and boxes."""
    return rows if len(rows.ids) else dataclasses.replace(rows, places=other.places[:0])


def _validate_box_sizes(rows: Tracks, source: Path | str) -> None:
    if (is_negative := (rows.places[:, 2:] < 0).any(1)).any():
        width, height = rows.places[is_negative][0, 2:]
        raise InputError(
            f"{source}: {is_negative.sum()} boxes have a negative size, the first with "
            f"width={width:g} and height={height:g} in frame {rows.frames[is_negative][0]} "
            "(counted from 0). Correct or remove them."
        )


def _read_ground_positions(path: Path, rows: Tracks) -> Tracks:
    """Replaces boxes with positions, where a file has both, as MOTChallenge's 3D labels do."""
    if rows.are_boxes and not path.is_dir():
        rows = read_tracks(path, (MODEL_LABELLED_COLUMN, *POINT))
        if set(POINT) <= rows.columns.keys() and (rows.ground_positions != -1).any():
            return dataclasses.replace(rows, places=rows.ground_positions)
    return rows


def _read_sequence_pair(
    label_path: Path, track_path: Path, image_size: tuple[int, int] | None
) -> tuple[Tracks, Tracks]:
    frame_numbers = number_shared_frames(label_path, track_path)
    labels = read_tracks(label_path, (MODEL_LABELLED_COLUMN,), image_size, frame_numbers)
    tracks = read_tracks(track_path, (), image_size, frame_numbers)
    if not len(list_frames(labels)):
        raise InputError(f"{label_path} has no rows. Pass the labels first, then the tracks.")
    _validate_box_sizes(labels, label_path)
    _validate_box_sizes(tracks, track_path)
    if not len(tracks.ids):
        return labels, _match_empty_sequence(tracks, labels)
    if labels.are_boxes != tracks.are_boxes:
        labels = _read_ground_positions(label_path, labels)
    if labels.are_boxes != tracks.are_boxes:
        raise InputError(
            f"Of {label_path} and {track_path}, one has boxes and one points. Convert one."
        )
    if len(labels.ids) and is_normalized(labels.places) != is_normalized(tracks.places):
        raise InputError(
            f"Of {label_path} and {track_path}, one has boxes in pixels and one in fractions of "
            "the image. Set --image_size=WIDTHxHEIGHT."
        )
    for path, rows, reference in ((track_path, tracks, labels), (label_path, labels, tracks)):
        if has_corner_columns(rows, reference):
            raise InputError(
                f"{path} has each box's bottom right corner in place of its width and height. "
                "Subtract left and top from them, or name the columns x1,y1,x2,y2 in a header."
            )
    if (has_no_id := tracks.ids == UNKNOWN_ID).any() and not has_no_id.all():
        if not (track_path.is_dir() or track_path.suffix.lower() in (".json", ".jsonl")):
            raise InputError(
                f"{track_path}: frame {tracks.frames[has_no_id][0]} has a row with no id. "
                "Either every row needs an id, or none, to score them as detections."
            )
        # Ultralytics writes the raw detections in frames in which it has no confirmed track.
        report_diagnostic(
            "skipped", track_path, f"{has_no_id.sum()} rows have no track id, and are not scored."
        )
        tracks = tracks.where(~has_no_id)
    if (
        labels.listed_frames is not None
        and not np.isin(list_frames(tracks), labels.listed_frames).any()
    ):
        raise InputError(f"{label_path} and {track_path} share no frame. Check their numbering.")
    return labels, tracks
