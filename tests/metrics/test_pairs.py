import numpy as np
import pytest
from scipy.spatial.distance import cdist

from mvbev.metrics.pairs import find_pairs
from mvbev.records import Tracks
from tests.metrics.test_oracles import compute_box_ious


@pytest.mark.parametrize("are_boxes", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_pairs_equal_those_of_an_exhaustive_search(seed, are_boxes):
    rng = np.random.default_rng(seed)

    def make_rows(row_count, size):
        boxes = np.c_[rng.uniform(-30, 30, (row_count, 2)), rng.uniform(0, size, (row_count, 2))]
        frames = np.sort(rng.choice(rng.permutation(5)[:4], row_count))  # one frame is empty
        return Tracks(frames, np.arange(row_count), boxes[:, : 2 + 2 * are_boxes], None)

    labels, tracks = make_rows(700, (2, 4, 41)[seed]), make_rows(900, 3)
    a, b = labels.places, tracks.places
    expected = compute_box_ious(a, b) if are_boxes else (1 - cdist(a, b) / 3).clip(0)
    expected *= labels.frames[:, None] == tracks.frames
    pairs, actual = find_pairs(labels, tracks, 1.5), np.zeros_like(expected)
    np.add.at(actual, (pairs.label_rows, pairs.track_rows), pairs.similarities)
    np.testing.assert_allclose(actual, expected, atol=1e-12)
    assert expected.any() and (np.diff(pairs.frames) >= 0).all()
