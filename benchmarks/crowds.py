"""The tracker and the scorer on synthetic crowds of boxes, against ByteTrack and TrackEval."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.timing import Row, make_comparison_row, time_call, time_interleaved
from mvbev.evaluation.scoring import score_files, score_tracks
from mvbev.geometry.boxes import make_boxes
from mvbev.readers.track_files import write_motchallenge
from mvbev.records import Detections, Tracks
from mvbev.tracking.likelihood import LikelihoodAssociation
from mvbev.tracking.tracker import Tracker

FPS = 30


def simulate_crowd(object_count: int, frame_count: int) -> tuple[Tracks, Tracks]:
    """Returns labels and noisy predictions. The density is independent of `object_count`."""
    rng, side = np.random.default_rng(0), 200 * np.sqrt(object_count)
    velocities = rng.normal(0, 1.5, (object_count, 2)) + rng.normal(
        0, 0.03, (frame_count, object_count, 2)
    ).cumsum(0)
    unbounded_centres = rng.uniform(0, side, (object_count, 2)) + velocities.cumsum(0)
    centres = np.abs(unbounded_centres % (2 * side) - side).reshape(-1, 2)
    boxes = make_boxes(
        centres, np.tile(rng.uniform((30, 60), (50, 110), (object_count, 2)), (frame_count, 1))
    )
    frames, ids = np.divmod(np.arange(frame_count * object_count), object_count)
    scores = {"score": rng.uniform(0.7, 1, len(ids))}
    labels = Tracks(
        frames, 1 + ids + object_count * (frames // 500), boxes, np.arange(frame_count), scores
    )
    predicted_ids = 1 + ids + object_count * ((frames + 7 * ids) // 300)
    predictions = Tracks(
        frames, predicted_ids, boxes + rng.normal(0, 2, boxes.shape), np.arange(frame_count), scores
    )
    return labels, predictions.where(rng.random(len(ids)) > 0.05)


def run_tracker(rows: Tracks) -> Tracks:
    """Runs the bare tracker, which is ByteTrack's counterpart."""
    tracker = Tracker(LikelihoodAssociation())
    detections = Detections(rows.places, rows.columns["score"], rows.places[:, :0])
    return Tracks.from_frames(
        {
            frame: tracker.update(frame / FPS, detections.where(rows.get_frame_slice(frame))).rows()
            for frame in rows.listed_frames
        }
    )


def run_peer(rows: Tracks, name: str = "ByteTrack", fps: float = FPS, **options: float) -> Tracks:
    """Runs a tracker of the `trackers` package. It gets no images, so no camera motion."""
    import supervision
    import trackers

    tracker_class = getattr(trackers, f"{name.replace('-', '')}Tracker")
    tracker, results = tracker_class(frame_rate=fps, **options), {}
    corners, scores = supervision.xywh_to_xyxy(rows.places), rows.columns["score"]
    for frame in rows.listed_frames:
        indices = rows.get_frame_slice(frame)
        tracked = tracker.update(supervision.Detections(corners[indices], None, scores[indices]))
        boxes, ids = supervision.xyxy_to_xywh(tracked.xyxy), tracked.tracker_id
        results[frame] = {"ids": ids[ids >= 0], "places": boxes[ids >= 0]}
    return Tracks.from_frames(results)


def time_tracker(_: Path) -> Iterator[Row]:
    for object_count, frame_count in ((50, 200), (1000, 30)):
        labels, predictions = simulate_crowd(object_count, frame_count)
        seconds, _ = time_interleaved(
            {
                "ours": lambda x=predictions: run_tracker(x),
                "peer": lambda x=predictions: run_peer(x),
            }
        )
        idf1, peer_idf1 = (
            score_tracks(labels, run(predictions))["idf1"] for run in (run_tracker, run_peer)
        )
        row = make_comparison_row(
            f"tracker, {object_count} objects",
            seconds["ours"] / frame_count,
            "ByteTrack",
            seconds["peer"] / frame_count,
        )
        yield row | {"note": f"IDF1 {idf1:.1f} against {peer_idf1:.1f}"}


def run_track_eval(directory: Path, frame_count: int) -> float:
    """Returns TrackEval's HOTA for labels.txt and tracks.txt in `directory`."""
    import trackeval

    with contextlib.redirect_stdout(None):
        dataset = trackeval.datasets.MotChallenge2DBox(
            {
                "GT_FOLDER": str(directory),
                "GT_LOC_FORMAT": "{gt_folder}/labels.txt",
                "TRACKERS_FOLDER": str(directory.parent),
                "TRACKERS_TO_EVAL": [directory.name],
                "TRACKER_SUB_FOLDER": "",
                "SKIP_SPLIT_FOL": True,
                "SEQ_INFO": {"tracks": frame_count},
                "BENCHMARK": "MOT15",
            }
        )
        raw_sequence = dataset.get_raw_seq_data(directory.name, "tracks")
        sequence, metrics = (
            dataset.get_preprocessed_seq_data(raw_sequence, "pedestrian"),
            trackeval.metrics,
        )
        results = [
            metric_class().eval_sequence(sequence)
            for metric_class in (metrics.HOTA, metrics.CLEAR, metrics.Identity)
        ]
    return 100 * results[0]["HOTA"].mean()


def time_scoring(data_directory: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as directory:
        paths, frame_count = [Path(directory, "labels.txt"), Path(directory, "tracks.txt")], 10_000
        labels, predictions = simulate_crowd(50, frame_count)
        labels.columns["score"][:] = 1
        for path, rows in zip(paths, (labels, predictions), strict=True):
            write_motchallenge(path, rows)
        hota_scores: list[float] = []
        mvbev_seconds = time_call(
            lambda: hota_scores.append(score_files(*paths)["overall"]["hota"])
        )
        peer_seconds = time_call(
            lambda: hota_scores.append(run_track_eval(Path(directory), frame_count))
        )
        assert np.isclose(*hota_scores), hota_scores
    yield make_comparison_row("scoring 500,000 boxes", mvbev_seconds, "TrackEval", peer_seconds)
    small_files = [data_directory / "scored/TUD-Campus" / name for name in ("gt.txt", "test.txt")]
    command = [sys.executable, "-m", "mvbev.score", *small_files]
    seconds, _ = time_interleaved(
        {"": lambda: subprocess.run(command, check=True, capture_output=True)}
    )
    yield {"path": "mvbev.score on a small file", "seconds": seconds[""]}
