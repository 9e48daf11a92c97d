"""The optimal assignment of very many ids, each of which overlaps only a few others."""

import collections
import heapq

import numpy as np
from jaxtyping import Int

Values = Int[np.ndarray, "pairs"]


def compute_max_assignment_weight(rows: Values, columns: Values, weights: Values) -> int:
    """The Hungarian method, by shortest augmenting paths. Returns the sum of the dual variables.

    SciPy's solver spends time on every column for each row. These searches stay near their row.
    """
    edges = {row: [(~row, 0)] for row in np.unique(rows).tolist()}  # column ~row means no match
    for row, column, weight in zip(rows.tolist(), columns.tolist(), weights.tolist(), strict=True):
        edges[row].append((column, weight))
    row_duals, column_duals = collections.defaultdict[int, int](int), dict[int, int]()
    matched_rows, matched_columns = dict[int, int](), dict[int, int]()
    for root in edges:
        heap: list[tuple[int, bool, int, int]] = []  # at equal distances, a free column is first
        distances, previous_rows, row, distance = dict[int, int](), {}, root, 0
        while True:
            for column, weight in edges[row]:
                slack = row_duals[row] + column_duals.get(column, 0) - weight
                heapq.heappush(heap, (distance + slack, column in matched_rows, column, row))
            while heap[0][2] in distances:
                heapq.heappop(heap)
            distance, is_matched, column, previous_rows[column] = heapq.heappop(heap)
            if not is_matched:
                break
            distances[column], row = distance, matched_rows[column]
        row_duals[root] -= distance
        for visited, visited_distance in distances.items():
            column_duals[visited] = column_duals.get(visited, 0) + distance - visited_distance
            row_duals[matched_rows[visited]] -= distance - visited_distance
        while column is not None:
            row = matched_rows[column] = previous_rows[column]
            matched_columns[row], column = column, matched_columns.get(row)
    return sum(row_duals.values()) + sum(column_duals.values())
