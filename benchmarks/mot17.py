"""The tracker on a real detector's boxes, against ByteTrack, OC-SORT and BoT-SORT.

python -m benchmarks.mot17 DATA/mot17 [--peers]

Ours runs with its defaults. Each peer's row is its best threshold for that sequence.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

from benchmarks.crowds import run_peer
from mvbev.evaluation.scoring import score_tracks
from mvbev.metrics.preprocessing import remove_ignored_rows
from mvbev.pipeline.tracking import track_detections
from mvbev.readers.track_files import read_detections, read_tracks
from mvbev.records import Tracks

FPS_BY_SEQUENCE = {"02": 30, "04": 30, "05": 14, "10": 30}
PEERS, THRESHOLDS = ("ByteTrack", "OC-SORT", "BoT-SORT"), (0.4, 0.5, 0.6, 0.7)
METRICS = ("hota", "mota", "idf1", "id_switches")


def score_sequence(labels: Tracks, tracks: Tracks) -> dict[str, float]:
    """Applies MOTChallenge's rules for distractors."""
    metrics = score_tracks(*remove_ignored_rows(labels, tracks, "MOT17"))
    return {name: round(metrics[name], 1) for name in METRICS}


def score_peer(labels: Tracks, rows: Tracks, name: str, fps: float) -> dict[str, float]:
    """The threshold separates strong from weak boxes. As by default, tracks start 0.1 above it."""
    results = []
    for threshold in THRESHOLDS:
        options = {"high_conf_det_threshold": threshold}
        if name != "OC-SORT":
            options["track_activation_threshold"] = threshold + 0.1
        tracks = run_peer(rows, name, fps, **options)
        results.append(score_sequence(labels, tracks) | {"threshold": threshold})
    return max(results, key=lambda metrics: metrics["hota"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", action="store_true", help="also run the peers, which is slow")
    args = parser.parse_args()
    for sequence, fps in FPS_BY_SEQUENCE.items():
        labels = read_tracks(args.data / sequence / "gt.txt")
        rows = read_detections(args.data / sequence / "yolox.txt")
        frames = np.arange(rows.frames[0], rows.frames[-1] + 1)
        rows = dataclasses.replace(rows, listed_frames=frames)
        for name in ("online", "refined"):
            tracks = track_detections(rows, frames, frames / fps, online=name == "online")
            print(sequence, name, score_sequence(labels, tracks), flush=True)
        for name in PEERS * args.peers:
            print(sequence, name, score_peer(labels, rows, name, fps), flush=True)


if __name__ == "__main__":
    main()
