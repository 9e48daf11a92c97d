"""YOLO's labels and Ultralytics' predictions: a text file per image, and a box per line."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.files import read_text
from mvbev.geometry import oriented
from mvbev.readers.columns import (
    BOX,
    POLYGON,
    find_coordinate_columns,
    is_normalized,
    read_classes,
    read_coordinates,
)
from mvbev.readers.json_rows import read_json_directory
from mvbev.readers.tables import Table
from mvbev.readers.yaml_files import parse_yaml, read_small_text
from mvbev.records import UNKNOWN_ID, Vehicles

COLUMN_NAMES = ["class", *(f"value {number}" for number in range(2, 12))]
FORMAT_MESSAGE = (
    "a line needs a class, then x y width height or four corners as fractions of the image, then "
    "optionally a confidence and a track id. Export boxes, not segments or keypoints"
)
CLASS_FILE_NAMES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")
UNIT_SQUARE = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2


def read_yolo(
    path: Path | None,
    size: tuple[int, int],
    original_size: tuple[int, int] | None = None,
) -> tuple[Vehicles, tuple[str, ...]]:
    """Returns one image's boxes, scaled to `size`, and their classes. `path=None` has no boxes.

    A JSON file's coordinates refer to `original_size`, which defaults to `size`.
    """
    if path and path.suffix.lower() == ".json":
        table, vertices, is_oriented = _read_json_vertices(path, original_size or size)
    else:
        table, vertices, is_oriented = _read_vertices(path or Path(), {path: 0} if path else {})
    vertices = vertices * size
    boxes = np.c_[vertices.min(1) - 0.5, np.ptp(vertices, 1)]
    sides = (vertices[:, 1:3] - vertices[:, :2] + vertices[:, 2:] - vertices[:, [3, 0]]) / 2
    lengths = np.linalg.norm(sides, axis=2)
    axes = oriented.compute_headings(sides[np.arange(len(sides)), lengths.argmax(1)])
    shapes = np.c_[axes % 180 - 180, lengths.max(1), lengths.min(1)]
    shapes[~is_oriented] = np.nan
    has_area = (boxes[:, 2:] > 0).all(1)
    if not has_area.all():
        report_diagnostic(
            "skipped",
            table.locate_row(~has_area),
            f"{(~has_area).sum()} boxes have no area and are skipped.",
        )
    classes = [] if (column := read_classes(table)) is None else column[has_area].tolist()
    vehicles = Vehicles(np.full(has_area.sum(), UNKNOWN_ID), boxes[has_area], shapes[has_area])
    return vehicles, tuple(classes)


def read_class_names(labels_directory: Path) -> dict[str, str]:
    """Returns names by class number, from the nearest classes.txt or dataset YAML with `names`."""
    for directory in (labels_directory, *labels_directory.resolve().parents[:2]):
        for path in (directory / name for name in CLASS_FILE_NAMES):
            if not path.is_file():
                continue
            text = read_small_text(path)
            names: object = None
            if path.suffix != ".yaml":
                names = [line.strip() for line in text.splitlines()]
            elif isinstance(values := parse_yaml(text, path), dict):
                names = values.get("names")
            if isinstance(names, list | dict):
                pairs = names.items() if isinstance(names, dict) else enumerate(names)
                return {str(number): str(name) for number, name in pairs}
    return {}


def read_yolo_directory(directory: Path, frames: Mapping[Path, int]) -> Table:
    """Returns normalized boxes. An oriented box becomes its axis-aligned hull."""
    table, vertices, _ = _read_vertices(directory, frames)
    boxes = dict(zip(BOX, np.c_[vertices.min(1), np.ptp(vertices, 1)].T, strict=True))
    return dataclasses.replace(table, columns=table.columns | boxes)


def _read_json_vertices(
    path: Path, image_size: tuple[int, int]
) -> tuple[Table, Float[np.ndarray, "rows 4 2"], Bool[np.ndarray, "rows"]]:
    table = read_json_directory(path, {path: 0})
    names = find_coordinate_columns(table.columns, {})
    if not names or len(names) < 4:
        raise InputError(f"{path} has no boxes. Each object needs a `box` or a `bbox`.")
    boxes = read_coordinates(table, names, image_size)
    table.reject_rows(np.isnan(boxes).any(1), f"a value is missing among {', '.join(names)}")
    vertices = boxes[:, None, :2] + (UNIT_SQUARE + 0.5) * boxes[:, None, 2:].clip(0)
    if names == POLYGON:
        values = np.stack([table.parse_numbers(name) for name in names], -1)
        vertices = values.reshape(-1, 4, 2) * (image_size if is_normalized(values) else 1)
    return table, vertices / image_size, np.full(len(boxes), names == POLYGON)


def _read_vertices(
    source: Path, frames: Mapping[Path, int]
) -> tuple[Table, Float[np.ndarray, "rows 4 2"], Bool[np.ndarray, "rows"]]:
    """Returns the frame, class, score and id columns, the boxes, and which of them are oriented."""
    lines, locations = [], []
    for path in frames:
        for number, line in enumerate(read_text(path).split("\n"), 1):
            if (cells := line.split()) and not cells[0].startswith("#"):
                if len(cells) not in (5, 6, 7, 9, 10, 11):
                    raise InputError(f"{path}, line {number}: {FORMAT_MESSAGE}.")
                lines.append(" ".join(cells + ["nan"] * (len(COLUMN_NAMES) - len(cells))))
                locations.append((path, number))
    table = Table.parse(
        source, lines, 0, " ", COLUMN_NAMES, lambda n: "{}, line {}".format(*locations[n - 1])
    )
    values = np.stack([table.parse_numbers(name) for name in COLUMN_NAMES[1:]], -1)
    is_oriented = np.isfinite(values[:, 7])
    vertices = np.where(
        is_oriented[:, None, None],
        values[:, :8].reshape(-1, 4, 2),
        values[:, None, :2] + UNIT_SQUARE * values[:, None, 2:4].clip(0),
    )
    frame_column = np.array([frames[locations[n - 1][0]] for n in table.line_numbers], float)
    scores, ids = np.where(is_oriented[:, None], values[:, 8:], values[:, 4:6]).T
    # A single trailing value is a track id if all are integers, and no two in a frame are equal.
    keys = (frame_column + 1j * scores)[np.isfinite(scores)]
    if np.isnan(ids).all() and not (scores % 1 > 0).any() and len(set(keys)) == len(keys):
        scores, ids = ids, scores
    is_invalid = ~(np.abs(vertices - 0.5) <= 1.5).all((1, 2)) | (scores > 100) | (ids % 1 > 0)
    table.reject_rows(is_invalid, FORMAT_MESSAGE)
    columns = {"frame": frame_column, "class": table.columns["class"], "score": scores, "id": ids}
    return dataclasses.replace(table, columns=columns), vertices, is_oriented
