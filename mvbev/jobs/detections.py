"""Tracks any detector's points or boxes from a file, after checking its units."""

import dataclasses
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from mvbev.errors import InputError
from mvbev.jobs import outputs
from mvbev.jobs.options import TrackOptions
from mvbev.pipeline.tracking import (
    NOMINAL_STEP_S,
    Frames,
    Times,
    estimate_threshold,
    list_step_frames,
    track_detections,
)
from mvbev.readers.frame_numbers import FrameNumbers
from mvbev.readers.mapped_tracks import count_rows, iterate_chunks, list_distinct, sample_column
from mvbev.readers.track_files import read_detections
from mvbev.records import Tracks

MIN_STEP_S, MAX_STEP_S = 1e-3, 5.0
MAX_DEGREE_STEP, MAX_DEGREE_EXTENT = 5e-4, 0.2  # about 50 m and 20 km


def track_file(
    path: Path, options: TrackOptions, time_range_s: tuple[float, float]
) -> outputs.TrackResult:
    """`options.sampling_rate_hz` is the rate of the file's frame numbers."""
    with outputs.stage_outputs(options.output_directory, [path], keeps_scene_files=True) as results:
        detections, threshold, *summary_lines = load_detections(path, options.threshold)
        frames, fps = list_step_frames(detections), options.sampling_rate_hz
        times = frames / fps if fps else _interpolate_time_column(path, detections, frames)
        omitted_columns = ("time", "speed") if times is None else ()
        if times is None:
            if np.isfinite(time_range_s).any():
                raise InputError(f"{path} has no time column, so --start and --end need --fps.")
            times = NOMINAL_STEP_S * frames / (np.median(np.diff(frames)) if len(frames) > 1 else 1)
            summary_lines.append(
                f"{path} has no time column, so its steps count as {NOMINAL_STEP_S} s, and no "
                "times or speeds are written. Give --fps for those, and for the best tracks."
            )
        selection = slice(*times.searchsorted(time_range_s))
        if not len(frames[selection]):
            raise InputError(
                f"{path} has times from {times[0]:.1f} to {times[-1]:.1f} s, and none between "
                "--start and --end."
            )
        tracks = track_detections(
            detections, frames[selection], times[selection], threshold, options.online
        )
        columns = {name: x for name, x in tracks.columns.items() if name not in omitted_columns}
        tracks = dataclasses.replace(tracks, columns=columns)
        outputs.write_track_files(results.directory, tracks)
    track_count = len(list_distinct(tracks, lambda x: x.ids))
    summary = "\n".join([*summary_lines, outputs.describe_tracks(results.directory, track_count)])
    return outputs.TrackResult(tracks, {}, results.directory, summary)


def load_detections(
    path: Path,
    threshold: float | None,
    image_size: tuple[int, int] | None = None,
    frame_numbers: FrameNumbers | None = None,
) -> tuple[Tracks, float, str]:
    """Returns the detections, the score threshold to use, and a line about it for the summary."""
    detections = read_detections(
        path, image_size, frame_numbers, keep_binary_scores=bool(threshold)
    )
    if all(map(_resembles_degrees, iterate_chunks(detections))):
        raise InputError(
            f"{path}: x and y must be in metres, but span only "
            f"{np.ptp(detections.places, axis=0).max():.2g}, so they seem to be longitude and "
            "latitude in degrees. Project them to metres, for example to UTM."
        )
    threshold = threshold or estimate_threshold(sample_column(detections, "score"))
    below_count = count_rows(detections, lambda x: x.columns["score"] < threshold)
    summary = outputs.describe_threshold(threshold, below_count, len(detections.ids))
    return detections, threshold, summary


def _interpolate_time_column(path: Path, detections: Tracks, frames: Frames) -> Times | None:
    """Returns None if fewer than two frames have a time."""
    if "time" not in detections.columns:
        return None
    pairs = []
    for chunk in iterate_chunks(detections):
        rows = chunk.where(np.isfinite(chunk.columns["time"]))
        chunk_frames, first_rows = np.unique(rows.frames, return_index=True)
        pairs.append((chunk_frames, rows.columns["time"][first_rows]))
    timed_frames, times = map(np.concatenate, zip(*pairs, strict=True))
    if len(timed_frames) < 2:
        return None
    if (is_invalid := np.diff(times) <= 0).any():
        raise InputError(
            f"{path}: the time of frame {timed_frames[is_invalid.argmax() + 1]} is not later than "
            "the previous frame's. Correct it, or give --fps."
        )
    frame_period = (times[-1] - times[0]) / (timed_frames[-1] - timed_frames[0])
    extrapolated_counts = frames - frames.clip(*timed_frames[[0, -1]])
    times = np.interp(frames, timed_frames, times) + frame_period * extrapolated_counts
    _validate_time_unit(path, times, frame_period)
    return times


def _validate_time_unit(path: Path, times: Times, frame_period: float) -> None:
    """`frame_period` is the mean increase of `times` per frame number."""
    step = np.median(np.diff(times))
    if MIN_STEP_S <= step <= MAX_STEP_S:
        return
    units = {"milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9, "days": 1 / 86400}
    advice = "Convert it to seconds, or give --fps."
    for unit, per_second in units.items():
        if MAX_STEP_S / 1000 < step / per_second <= MAX_STEP_S:
            advice = (
                f"It seems to be in {unit}: if so, give --fps={per_second / frame_period:.4g}, or "
                f"convert it. If it is in seconds, give --fps={1 / frame_period:.4g}."
            )
    raise InputError(f"{path}: time must be in seconds, but increases by {step:g} a step. {advice}")


def _resembles_degrees(detections: Tracks) -> bool:
    """Whether these are points whose extent and motion are both far too small for metres."""
    points = detections.places
    if detections.are_boxes or not len(points) or np.abs(points).max() > 360:
        return False
    if np.ptp(points, axis=0).max() > MAX_DEGREE_EXTENT:
        return False
    frames = np.unique(detections.frames)
    distances = [
        KDTree(points[detections.get_frame_slice(frames[index - 1])]).query(
            points[detections.get_frame_slice(frames[index])]
        )[0]
        for index in range(1, len(frames), len(frames) // 200 + 1)
    ]
    is_moving = len(np.unique(points, axis=0)) > 2
    return bool(is_moving and distances and np.median(np.hstack(distances)) < MAX_DEGREE_STEP)
