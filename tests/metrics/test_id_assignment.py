import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from benchmarks.scoring import make_points
from mvbev.metrics import scores
from mvbev.metrics.id_assignment import compute_max_assignment_weight


@pytest.mark.parametrize("max_weight", [1, 3, 100])
def test_the_weight_equals_scipys(max_weight):
    rng = np.random.default_rng(max_weight)
    for _ in range(100):
        shape = rng.integers(1, 25, 2)
        matrix = rng.integers(1, max_weight + 1, shape) * (rng.random(shape) < rng.random() ** 2)
        expected = matrix[linear_sum_assignment(matrix, maximize=True)].sum()
        assert compute_max_assignment_weight(*matrix.nonzero(), matrix[matrix > 0]) == expected


def test_a_chain_of_many_ids_is_assigned_optimally():
    # Each label shares 5 of its 10 frames with each of two tracks.
    counts = scores.count_tracks(*make_points(1, 90_000), radius=5)
    assert counts["gt"] == 9000 and counts["id_tp"] == 45_000
