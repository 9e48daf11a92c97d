"""Validates a detector's rows for tracking, and converts their scores."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.readers.columns import is_normalized
from mvbev.readers.mapped_tracks import count_rows, iterate_chunks, sample_column, store_tracks
from mvbev.records import Tracks

MAX_ROWS_PER_FRAME, MAX_COORDINATE = 20_000, 1e9
NO_SCORE = -1  # MOTChallenge's placeholder

Scores = Float[np.ndarray, "rows"]


def prepare_detections(
    path: Path, rows: Tracks, class_names: np.ndarray, keep_binary_scores: bool
) -> Tracks:
    """`rows` are sorted by frame, and their `class` is an index into `class_names`."""
    for chunk in iterate_chunks(rows):
        if np.unique_counts(chunk.frames).counts.max(initial=0) > MAX_ROWS_PER_FRAME:
            raise InputError(
                f"{path} is over the limit of {MAX_ROWS_PER_FRAME:,} rows per frame. Remove rows "
                "with low scores."
            )
        if np.abs(chunk.places).max(initial=0) > MAX_COORDINATE:
            raise InputError(f"{path} has a coordinate over the limit of {MAX_COORDINATE:g}.")
    if is_normalized(next(iterate_chunks(rows)).places):
        report_diagnostic(
            "note",
            path,
            "the boxes are fractions of the image, and so are the tracks. For pixels, also pass "
            "the video or the image directory.",
        )
    if frame_offset := int(rows.listed_frames is None and rows.frames[0] == -1):
        report_diagnostic(
            "repaired",
            path,
            "it has a frame 0, so its frames count from 0, not from 1 as in MOTChallenge.",
        )
    if {"class", "considered"} <= rows.columns.keys() and _is_binary(rows, "considered"):
        count = count_rows(rows, lambda x: x.columns["considered"] == 0)
        report_diagnostic(
            "skipped", path, f"{count} rows are labels whose ignore flag (value 7) is 0."
        )
        rows = store_tracks(x.where(x.columns["considered"] == 1) for x in iterate_chunks(rows))
    score_name = next((name for name in ("score", "considered") if name in rows.columns), "")
    convert_scores = None
    if score_name and _is_binary(rows, score_name) and not keep_binary_scores:
        count = count_rows(rows, lambda x: x.columns[score_name] == 0)
        report_diagnostic(
            "repaired",
            path,
            f"its scores are only 0 and 1, as in MOT20, so the {count:,} rows with 0 are tracked "
            "too.",
        )
    elif score_name:
        convert_scores = _make_score_converter(path, sample_column(rows, score_name))

    def convert_chunk(chunk: Tracks) -> Tracks:
        columns = {k: v for k, v in chunk.columns.items() if k not in ("considered", "is_region")}
        if "class" in columns:
            columns["class"] = class_names[columns["class"]]
        columns["score"] = (
            convert_scores(chunk.columns[score_name]) if convert_scores else np.ones(len(chunk.ids))
        )
        return dataclasses.replace(chunk, frames=chunk.frames + frame_offset, columns=columns)

    return store_tracks(map(convert_chunk, iterate_chunks(rows)))


def _is_binary(rows: Tracks, name: str) -> bool:
    return set(np.unique(sample_column(rows, name))[:3]) == {0, 1}


def _make_score_converter(path: Path, sample: Scores) -> Callable[[Scores], Scores] | None:
    """The function gives non-negative scores in the same order, and the median for a missing one.

    Returns None if no score is meaningful.
    """
    is_logits = ((sample < 0) & (sample != NO_SCORE)).any()
    sample = sample[np.isfinite(sample) & (is_logits | (sample != NO_SCORE))]
    distinct = np.unique(sample)
    if len(distinct) <= 1 and not (distinct > 0).any():
        return None
    if not is_logits:
        median = np.median(sample)
        return lambda scores: np.where(scores >= 0, scores, median)
    # For logits far below 0, a plain sigmoid would put nearly every row below the threshold.
    temperature = max(-distinct[-1], 1)
    report_diagnostic(
        "repaired",
        path,
        f"its scores range from {distinct[0]:g} to {distinct[-1]:g}, so they are read as "
        f"logits. Output scores and --threshold are sigmoid(score / {temperature:g}).",
    )
    median = np.median(expit(sample / temperature))
    return lambda scores: np.nan_to_num(expit(scores / temperature), nan=median)
