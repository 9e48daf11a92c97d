"""Lists a run's misses, false positives and id switches, and relates them to the cameras."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from matplotlib.figure import Figure

from mvbev.files import write_atomically
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area
from mvbev.metrics.scores import TrackingErrors
from mvbev.readers.columns import BOX, POINT
from mvbev.readers.tables import escape_cell
from mvbev.records import UNKNOWN_ID, Tracks
from mvbev.viz.bev import create_bev_figure, shade_overlap

ERROR_KINDS = ("miss", "false_positive", "switch")  # in the order of `TrackingErrors`
COUNT_NAMES = ("labels", "fn", "fp", "id_switches")
MARKERS = (("s", "tab:blue"), ("X", "tab:red"), ("D", "darkorange"))  # as in the video


class SequenceErrors(NamedTuple):
    labels: Tracks  # those that were scored
    errors: TrackingErrors
    cameras: Sequence[Camera]  # empty for boxes

    def count_views(self, rows: Tracks) -> Int[np.ndarray, "rows"]:
        """Returns how many cameras have each row's floor position in their image."""
        points = np.pad(rows.places, [(0, 0), (0, 1)])
        return np.sum([camera.project(points)[1] for camera in self.cameras], 0)


def write_errors(path: Path, sequences: Mapping[str, SequenceErrors], are_boxes: bool) -> None:
    """Writes a CSV with a row for each error, sorted by sequence and frame."""
    header = ["sequence", "frame", "kind", "label_id", "track_id", "previous_track_id"]
    rows = [[*header, *(BOX if are_boxes else (*POINT, "view_count"))]]
    for name, sequence in sequences.items():
        rows += sorted(_list_rows(name, sequence), key=lambda row: row[1])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    write_atomically(path, text.getvalue().encode())


def _list_rows(name: str, sequence: SequenceErrors) -> Iterator[list]:
    for kind, rows in zip(ERROR_KINDS, sequence.errors, strict=True):
        ids = {"label_id" if kind == "miss" else "track_id": rows.ids, **rows.columns}
        view_counts = [sequence.count_views(rows)] if sequence.cameras else []
        for index, frame in enumerate(rows.frames):
            row_ids = (
                ids[key][index] if key in ids else UNKNOWN_ID
                for key in ("label_id", "track_id", "previous_track_id")
            )
            yield [
                *(escape_cell(name), frame, kind),
                *("" if id_ == UNKNOWN_ID else id_ for id_ in row_ids),
                *(f"{value:.4f}" for value in rows.places[index]),
                *(counts[index] for counts in view_counts),
            ]


def summarise_by_view_count(sequences: Mapping[str, SequenceErrors]) -> dict[str, dict[str, Any]]:
    """Returns `COUNT_NAMES` and MOTA, for each number of views that has a label or an error."""
    size = 1 + max(len(sequence.cameras) for sequence in sequences.values())
    table = np.zeros((size, len(COUNT_NAMES)), int)
    for sequence in sequences.values():
        for column, rows in enumerate((sequence.labels, *sequence.errors)):
            table[:, column] += np.bincount(sequence.count_views(rows), minlength=size)
    return {
        str(view_count): dict(zip(COUNT_NAMES, counts, strict=True))
        | {"mota": 100 * (1 - sum(counts[1:]) / counts[0]) if counts[0] else None}
        for view_count, counts in enumerate(table.tolist())
        if any(counts)
    }


def plot_errors(sequence: SequenceErrors, area: Area) -> Figure:
    """Plots the errors over the cameras' overlap."""
    figure, axes = create_bev_figure(area)
    shade_overlap(axes, sequence.cameras, area)
    for kind, rows, (marker, color) in zip(ERROR_KINDS, sequence.errors, MARKERS, strict=True):
        label = f"{kind.replace('_', ' ')} ({len(rows.ids)})"
        x, y = rows.places.clip(area.corner, area.corner + area.extent).T
        axes.scatter(x, y, 22, color, marker=marker, alpha=0.7, lw=0, label=label, clip_on=False)
    figure.legend(loc="outside upper center", ncols=3, fontsize="small", columnspacing=0.5)
    return figure
