import itertools

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from mvbev.geometry import assignment
from mvbev.geometry.assignment import (
    find_neighbours,
    solve_max_cardinality_assignment,
    solve_max_weight_assignment,
)


@pytest.mark.parametrize("seed", range(20))
def test_assignments_equal_brute_force(seed):
    rng = np.random.default_rng(seed)
    rows, columns = np.nonzero(rng.random((4, 4)) < 0.45)
    values = rng.random(len(rows)) ** 3
    candidates = [
        mask
        for mask in (np.array(m, bool) for m in itertools.product((0, 1), repeat=len(rows)))
        if len(set(rows[mask])) == len(set(columns[mask])) == mask.sum()
    ]
    max_weight = max(candidates, key=lambda mask: values[mask].sum())
    max_cardinality = max(candidates, key=lambda mask: (mask.sum(), -values[mask].sum()))
    assert (
        solve_max_weight_assignment(rows * 7, columns + 3, values).tolist() == max_weight.tolist()
    )
    assert (
        solve_max_cardinality_assignment(rows * 7, columns + 3, values).tolist()
        == max_cardinality.tolist()
    )


@pytest.mark.parametrize("radius", [0.01, 0.03, 0.1])
def test_sparse_assignment_equals_dense_assignment(radius):
    rng = np.random.default_rng(0)
    a, b, radii = rng.random((600, 2)), rng.random((500, 2)), rng.uniform(0, 2 * radius, 600)
    matrix = (radii[:, None] - cdist(a, b)).clip(0)
    rows, columns = find_neighbours(a, b, radii)
    assert sorted(zip(rows, columns, strict=True)) == list(zip(*np.nonzero(matrix), strict=True))
    is_selected = solve_max_weight_assignment(rows, columns, matrix[rows, columns])
    expected = matrix[linear_sum_assignment(matrix, maximize=True)].sum()
    assert matrix[rows[is_selected], columns[is_selected]].sum() == pytest.approx(expected)


def test_neighbours_are_limited_to_the_nearest():
    rng = np.random.default_rng(0)
    a, b = rng.random((300, 2)), rng.random((200, 2))
    rows, columns = find_neighbours(a, b, np.full(300, 2.0), max_count=6)
    expected = np.sort(cdist(a, b).argsort(1)[:, :6])
    assert (columns[np.lexsort((columns, rows))].reshape(300, 6) == expected).all()


def test_a_huge_component_is_solved_nearly_optimally(monkeypatch):
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 3000, 2))
    rows, columns = find_neighbours(a, b, np.full(3000, 0.03))
    weights = 0.03 - np.linalg.norm(a[rows] - b[columns], axis=1)
    expected = weights[solve_max_weight_assignment(rows, columns, weights)].sum()
    monkeypatch.setattr(assignment, "MAX_EXACT_ROW_COUNT", 1000)
    is_selected = solve_max_weight_assignment(rows, columns, weights)
    assert len(set(rows[is_selected])) == len(set(columns[is_selected])) == is_selected.sum()
    assert weights[is_selected].sum() == pytest.approx(expected, rel=1e-4)
