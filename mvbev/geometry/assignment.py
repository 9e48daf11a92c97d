"""One-to-one assignment among sparse pairs, for the tracker and the metrics."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import (
    connected_components,
    min_weight_full_bipartite_matching,
    reverse_cuthill_mckee,
)
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

Indices = Int[np.ndarray, "pairs"]
Values = Float[np.ndarray, "pairs"]
PairMask = Bool[np.ndarray, "pairs"]

MAX_DENSE_SIZE = 128  # up to this many rows and columns, a dense matrix is faster
MAX_EXACT_ROW_COUNT = 8192  # in one connected component; a larger one is solved nearly optimally
BLOCK_ROW_COUNT, CONTEXT_ROW_COUNT = 2048, 512


def find_neighbours(
    a: Float[np.ndarray, "n d"],
    b: Float[np.ndarray, "m d"],
    radii: Float[np.ndarray, "n"],
    max_count: int = 1024,
) -> tuple[Indices, Indices]:
    """Returns the pairs (i, j) for which `b[j]` is within `radii[i]` of `a[i]`.

    In a large problem, only the nearest `max_count` of each `a[i]` are returned.
    """
    if len(a) * len(b) <= MAX_DENSE_SIZE**2:
        rows, columns = np.nonzero(cdist(a, b) <= radii[:, None])
        return rows, columns
    tree, pending, count, pairs = KDTree(b, balanced_tree=False), np.arange(len(a)), 1, []
    while len(pending):  # most points have few neighbours, and a query's time grows with `count`
        count = min(4 * count, max_count)
        distances, columns = tree.query(
            a[pending], range(1, count + 1), distance_upper_bound=radii.max() + 1e-6
        )
        is_near = (distances <= radii[pending, None]) & (columns < len(b))
        is_complete = ~is_near[:, -1] | (count == max_count)
        rows, ranks = np.nonzero(is_near & is_complete[:, None])
        pairs.append((pending[rows], columns[rows, ranks]))
        pending = pending[~is_complete]
    rows, columns = map(np.concatenate, zip(*pairs, strict=True))
    return rows, columns


def expand_ranges(
    starts: Int[np.ndarray, "n"], stops: Int[np.ndarray, "n"]
) -> tuple[Indices, Indices]:
    """Returns the pairs (i, j) for each j in `range(starts[i], stops[i])`."""
    counts = (stops - starts).clip(0)
    rows = np.arange(len(counts)).repeat(counts)
    return rows, np.arange(len(rows)) + (starts + counts - counts.cumsum())[rows]


def solve_max_weight_assignment(rows: Indices, columns: Indices, weights: Values) -> PairMask:
    """Selects pairs with distinct rows and columns, maximizing the sum of positive `weights`."""
    height, width = int(rows.max(initial=-1)) + 1, int(columns.max(initial=-1)) + 1
    if height * width > MAX_DENSE_SIZE**2:
        rows, columns = _compact_indices(rows), _compact_indices(columns)
        height, width = rows.max() + 1, columns.max() + 1
    if height * width <= MAX_DENSE_SIZE**2:
        return _solve_dense(rows, columns, weights, (height, width))
    # Connected components are independent. Small ones are batched into one dense problem.
    graph = coo_array((np.ones(len(rows)), (rows, height + columns)), (height + width,) * 2)
    components = connected_components(graph, directed=False)[1]
    is_selected = np.bincount(components[rows])[components[rows]] == 1
    contested = np.flatnonzero(~is_selected)
    sizes = np.bincount(components)
    batches = ((sizes * (sizes > 2)).cumsum() // MAX_DENSE_SIZE)[components[rows[contested]]]
    order = np.argsort(batches, kind="stable")
    for indices in np.split(contested[order], np.flatnonzero(np.diff(batches[order])) + 1):
        is_selected[indices] = _solve_component(
            _compact_indices(rows[indices]), _compact_indices(columns[indices]), weights[indices]
        )
    return is_selected


def solve_min_cost_assignment(rows: Indices, columns: Indices, costs: Values) -> PairMask:
    """Minimizes the sum of `costs`, so only pairs with a negative cost are selected."""
    is_selected = costs < 0
    if is_selected.any():
        is_selected[is_selected] = solve_max_weight_assignment(
            rows[is_selected], columns[is_selected], -costs[is_selected]
        )
    return is_selected


def solve_max_cardinality_assignment(rows: Indices, columns: Indices, costs: Values) -> PairMask:
    """Selects as many pairs as possible, breaking ties by the sum of `costs`."""
    return solve_max_weight_assignment(rows, columns, 1 + np.abs(costs).sum() - costs)


def _solve_component(rows: Indices, columns: Indices, weights: Values) -> PairMask:
    """The exact solvers' time is quadratic, so a huge problem is solved in overlapping blocks."""
    height, width = rows.max(initial=-1) + 1, columns.max(initial=-1) + 1
    if height * width <= (2 * MAX_DENSE_SIZE) ** 2:
        return _solve_dense(rows, columns, weights, (height, width))
    if height <= MAX_EXACT_ROW_COUNT:
        return _solve_sparse(rows, columns, weights)
    graph = coo_array((np.ones(len(rows)), (rows, height + columns)), (height + width,) * 2)
    nodes = reverse_cuthill_mckee(graph.tocsr())  # an order that keeps rivals close
    ranks = nodes[nodes < height].argsort()[rows]
    is_selected, is_free = np.zeros(len(rows), bool), np.ones(width, bool)
    for stop in range(BLOCK_ROW_COUNT, height + BLOCK_ROW_COUNT, BLOCK_ROW_COUNT):
        is_in_block = (ranks >= stop - BLOCK_ROW_COUNT) & (ranks < stop + CONTEXT_ROW_COUNT)
        pairs = np.flatnonzero(is_in_block)
        if len(pairs := pairs[is_free[columns[pairs]]]):
            pairs = pairs[_solve_sparse(rows[pairs], columns[pairs], weights[pairs])]
            pairs = pairs[ranks[pairs] < stop]  # the later rows were only context
            is_selected[pairs], is_free[columns[pairs]] = True, False
    return is_selected


def _solve_sparse(rows: Indices, columns: Indices, weights: Values) -> PairMask:
    rows, columns = _compact_indices(rows), _compact_indices(columns)
    # Each row gets a column of its own, which stands for no match. A sparse cost may not be 0.
    own = np.arange(rows.max() + 1)
    costs = 1 + np.abs(weights).max() - np.r_[weights, 0 * own]
    graph = coo_array((costs, (np.r_[rows, own], np.r_[columns, columns.max() + 1 + own])))
    return min_weight_full_bipartite_matching(graph.tocsr())[1][rows] == columns


def _solve_dense(
    rows: Indices, columns: Indices, weights: Values, shape: tuple[int, int]
) -> PairMask:
    matrix = np.zeros(shape)
    matrix[rows, columns] = weights
    matched_columns = np.full(len(matrix), -1)
    selected_rows, selected_columns = linear_sum_assignment(matrix, maximize=True)
    matched_columns[selected_rows] = selected_columns
    return matched_columns[rows] == columns


def _compact_indices(indices: Indices) -> Indices:
    return np.unique_inverse(indices).inverse_indices
