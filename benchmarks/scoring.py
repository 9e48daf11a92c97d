"""How scoring's CPU time grows with the ids and the rows per frame, on synthetic points.

python -m benchmarks.scoring
"""

import time

import numpy as np

from mvbev.evaluation.scoring import score_tracks
from mvbev.metrics.counts import compute_identity_counts
from mvbev.metrics.pairs import find_pairs
from mvbev.records import Tracks

LIFETIME_FRAMES = 10


def make_points(point_count: int, frame_count: int) -> tuple[Tracks, Tracks]:
    """Returns labels and noisy tracks, at one point per 4 square metres.

    A track's id changes halfway between its label's changes, which chains all ids together.
    """
    rng = np.random.default_rng(0)
    frames, indices = np.divmod(np.arange(point_count * frame_count), point_count)
    positions = rng.uniform(0, 2 * point_count**0.5, (point_count, 2))[indices]
    label_ids, track_ids = (
        indices + point_count * ((frames + shift) // LIFETIME_FRAMES)
        for shift in (0, LIFETIME_FRAMES // 2)
    )
    noisy_positions = positions + rng.normal(0, 0.2, positions.shape)
    return (
        Tracks(frames, label_ids, positions, None),
        Tracks(frames, track_ids, noisy_positions, None),
    )


def main() -> None:
    for id_count in (5_000, 10_000, 100_000):
        labels, tracks = make_points(10, id_count)
        pairs = find_pairs(labels, tracks, 1).select_matchable()
        start = time.process_time()
        compute_identity_counts(labels, tracks, pairs)
        print(f"IDF1 alone, {id_count} ids: {time.process_time() - start:.2f} s")
    for point_count, frame_count in [
        (10, 5_000),
        (10, 10_000),
        (10, 100_000),
        (2_000, 20),
        (20_000, 20),
    ]:
        labels, tracks = make_points(point_count, frame_count)
        start = time.process_time()
        id_count = score_tracks(labels, tracks)["gt"]
        seconds = time.process_time() - start
        print(f"{id_count} ids, {point_count} rows per frame: {seconds:.2f} s")


if __name__ == "__main__":
    main()
