"""Reads tracks, labels and detections in any supported format, and writes CSV or MOTChallenge."""

import csv
import dataclasses
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Int

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.files import MAX_TEXT_BYTES, open_atomically, read_text_blocks
from mvbev.readers.columns import (
    BOX,
    GEOGRAPHIC,
    MOTCHALLENGE_COLUMNS,
    POINT,
    convert_units,
    drop_placeholder_boxes,
    find_coordinate_columns,
    normalize_header,
    parse_motchallenge_rows,
    parse_units_row,
    read_classes,
    read_coordinates,
)
from mvbev.readers.detection_rows import prepare_detections
from mvbev.readers.frame_numbers import FrameNumbers, list_frame_files, number_frames
from mvbev.readers.json_rows import parse_json_table, read_json_directory
from mvbev.readers.mapped_tracks import iterate_chunks, sort_by_frame, store_tracks
from mvbev.readers.tables import Table, escape_cell
from mvbev.readers.yolo import read_yolo_directory
from mvbev.records import SHAPE_COLUMNS, UNKNOWN_ID, Tracks

DELIMITERS = ",;\t| "
MAX_TITLE_LINES = 100
BLOCK_BYTES = 2**21
NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]\d+)?")
JSON_START = re.compile(r'\s*(\[\s*[\[\]{]|\{\s*["}])')


class _MixedBlocksError(Exception):
    """Two blocks of a file imply different formats, so it must be parsed as a whole."""


def read_detections(
    path: Path,
    image_size: tuple[int, int] | None = None,
    frame_numbers: FrameNumbers | None = None,
    *,
    keep_binary_scores: bool = False,
) -> Tracks:
    """Returns rows with a `score`, which is 1 if the file has none, and any `time` and `class`.

    Ids are ignored, and rows with an invalid box are skipped. Scores that are only 0 and 1 all
    become 1, unless `keep_binary_scores`. The other parameters are as in `read_tracks`.
    A large file's rows are memory-mapped.
    """
    try:
        return _read_detections(path, image_size, frame_numbers, keep_binary_scores, BLOCK_BYTES)
    except _MixedBlocksError:
        return _read_detections(path, image_size, frame_numbers, keep_binary_scores, MAX_TEXT_BYTES)


def _read_detections(
    path: Path,
    image_size: tuple[int, int] | None,
    frame_numbers: FrameNumbers | None,
    keep_binary_scores: bool,
    block_size: int,
) -> Tracks:
    invalid_count, row_count, location, class_indices = 0, 0, "", dict[str, int]()

    def convert_blocks() -> Iterator[Tracks]:
        nonlocal invalid_count, row_count, location
        first_layout = None
        for table in _parse_blocks(path, ("time", "score"), frame_numbers, block_size):
            if not len(table.line_numbers):
                continue
            rows = _convert_table(table, ("time", "score"), image_size)
            layout = rows.are_boxes, list(rows.columns), table.first_frame
            # Each block of longitudes might be projected to another zone.
            if first_layout and (layout != first_layout or GEOGRAPHIC[0] in table.columns):
                raise _MixedBlocksError
            is_valid = np.isfinite(rows.places).all(1) & (rows.places[:, 2:] > 0).all(1)
            is_invalid = ~is_valid & ~np.isnan(rows.places).all(1)
            location = location or (table.locate_row(is_invalid) if is_invalid.any() else "")
            first_layout, row_count = layout, row_count + len(is_valid)
            invalid_count += int(is_invalid.sum())
            if "class" in rows.columns:  # as indices, because the strings' width varies by block
                names, indices = np.unique_inverse(rows.columns["class"])
                codes = np.array([class_indices.setdefault(x, len(class_indices)) for x in names])
                rows = dataclasses.replace(rows, columns={**rows.columns, "class": codes[indices]})
            yield rows.where(is_valid)

    rows = store_tracks(convert_blocks())
    if not row_count:
        raise InputError(f"{path} has no rows. It needs one row per detection.")
    description = f"{invalid_count} of {row_count} rows lack a coordinate or have no area"
    if invalid_count > len(rows.ids) or (rows.listed_frames is None and not len(rows.ids)):
        raise InputError(
            f"{location or path}: {description}. A row needs left, top, width and height, or "
            "x and y."
        )
    if invalid_count:
        report_diagnostic(
            "skipped", location, f"{description}, the first on this line. They are skipped."
        )
    class_names = np.array(list(class_indices), str)
    return prepare_detections(path, sort_by_frame(rows), class_names, keep_binary_scores)


def read_tracks(
    path: Path,
    extra_columns: tuple[str, ...] = (),
    image_size: tuple[int, int] | None = None,
    frame_numbers: FrameNumbers | None = None,
) -> Tracks:
    """Reads a file or a directory of per-frame files, with any `extra_columns` that it has.

    `image_size` (width, height) converts normalized boxes to pixels. `frame_numbers` gives the
    frame of each image's file stem, for formats that identify frames by name.
    """
    (table,) = _parse_blocks(path, extra_columns, frame_numbers, MAX_TEXT_BYTES)
    rows = _convert_table(table, extra_columns, image_size)
    ids = table.parse_integers("id") if "id" in table.columns else np.full(len(rows.ids), np.nan)
    is_empty = np.isnan(ids) & np.isnan(rows.places).all(1)
    names = ", ".join(find_coordinate_columns(table.columns, table.units) or [])
    table.reject_rows(np.isnan(rows.places).any(1) & ~is_empty, f"a value is missing among {names}")
    table.reject_rows(
        ids < UNKNOWN_ID, "id is negative. Use 0 or more, or leave it empty if unknown"
    )
    rows = dataclasses.replace(rows, ids=np.nan_to_num(ids, nan=UNKNOWN_ID).astype(int))
    # Trackers that run once per class number each class's tracks separately.
    classes = np.unique_inverse(rows.columns.get("class", rows.ids * 0)).inverse_indices
    is_duplicate = _find_duplicates(np.stack([classes, rows.ids, rows.frames]))
    is_duplicate &= (rows.ids != UNKNOWN_ID) & (rows.columns.get("is_region", 0) == 0)
    table.reject_rows(is_duplicate, "this frame already has this id. Remove one row")
    order = np.argsort(rows.frames, kind="stable")
    return rows.where(order[~is_empty[order]])


def write_tracks(path: Path, tracks: Tracks, *, with_ids: bool = True) -> None:
    """Writes a CSV. A listed frame with no objects gets a row with only its frame number."""
    with open_atomically(path) as file:
        for index, chunk in enumerate(iterate_chunks(tracks)):
            file.write(format_tracks(chunk, with_ids=with_ids, with_header=not index))


def format_tracks(tracks: Tracks, *, with_ids: bool = True, with_header: bool = True) -> bytes:
    coordinates = dict(zip(BOX if tracks.are_boxes else POINT, tracks.places.T, strict=True))
    columns = {"frame": tracks.frames.tolist()}
    if with_ids:
        columns["id"] = ["" if id_ == UNKNOWN_ID else id_ for id_ in tracks.ids.tolist()]
    for name, values in (coordinates | dict(tracks.columns)).items():
        if values.dtype.kind in "UO":
            columns[name] = [escape_cell(text) for text in values.tolist()]
        else:
            digits = 8 if name in GEOGRAPHIC else 4  # about a millimetre in either unit
            columns[name] = ["" if math.isnan(x) else f"{x:.{digits}f}" for x in values.tolist()]
    rows = list(zip(*columns.values(), strict=True))
    if tracks.listed_frames is not None:
        empty_frames = np.setdiff1d(tracks.listed_frames, tracks.frames)
        rows += [(frame, *[""] * (len(columns) - 1)) for frame in empty_frames]
    text = io.StringIO()
    rows.sort(key=lambda row: row[0])
    csv.writer(text, lineterminator="\n").writerows([columns, *rows] if with_header else rows)
    return text.getvalue().encode()


def write_motchallenge(path: Path, tracks: Tracks) -> None:
    with open_atomically(path) as file:
        for chunk in iterate_chunks(tracks):
            scores = np.nan_to_num(chunk.columns.get("score", np.full(len(chunk.ids), -1)), nan=-1)
            rows = np.c_[chunk.frames + 1, chunk.ids, chunk.places, scores]
            np.savetxt(file, rows, "%d,%d" + ",%.4f" * 5 + ",-1,-1,-1")  # no world coordinates


def _parse_blocks(
    path: Path, extra_columns: tuple[str, ...], frame_numbers: FrameNumbers | None, block_size: int
) -> Iterator[Table]:
    """Yields a table for each `block_size` bytes of delimited text, or one for another format."""
    if path.is_dir():
        if not (files := list_frame_files(path)):
            raise InputError(f"{path} has no .txt or .json files. Pass one file, or one per frame.")
        numbers = number_frames(path, (file.stem for file in files), frame_numbers)
        read = read_yolo_directory if files[0].suffix.lower() == ".txt" else read_json_directory
        yield read(path, {file: numbers[file.stem] for file in files})
        return
    blocks = read_text_blocks(path, block_size)
    text = next(blocks)
    if path.suffix.lower() == ".json" or JSON_START.match(text):
        yield parse_json_table(path, text + "".join(blocks), frame_numbers)
        return
    if not text.strip():  # how a MOTChallenge tracker reports no tracks
        yield Table.parse(path, [], 0, ",", MOTCHALLENGE_COLUMNS)
        return
    lines = text.splitlines()
    table = _parse_with_header(path, lines, extra_columns, 0) or _parse_without_header(
        path, lines, 0
    )
    yield table
    header = lines[: table.line_numbers[0] - 1] if len(table.line_numbers) else lines
    offset = len(lines) - len(header)
    for text in filter(str.strip, blocks):
        lines = header + text.splitlines()
        yield _parse_with_header(path, lines, extra_columns, offset) or _parse_without_header(
            path, lines, offset
        )
        offset += len(lines) - len(header)


def _parse_with_header(
    path: Path, lines: list[str], extra_columns: tuple[str, ...], line_offset: int
) -> Table | None:
    for index, delimiter, cells in _split_first_lines(lines):
        if not re.search("frame|image", lines[index], re.IGNORECASE):
            continue
        # numpy.savetxt writes its header as a comment.
        names, units = normalize_header(cells[1:] if (cells[0], delimiter) == ("#", " ") else cells)
        if "frame" in names and (coordinates := find_coordinate_columns(names, units)):
            for name in ("frame", "id", "class", *coordinates, *extra_columns, *SHAPE_COLUMNS):
                if names.count(name) > 1:
                    raise InputError(f"{path} has two {name} columns. Remove one.")
            next_cells = _split_line("".join(lines[index + 1 : index + 2]), delimiter)
            row_units = parse_units_row(names, next_cells)
            table = Table.parse(
                path,
                lines,
                index + (2 if row_units else 1),
                delimiter,
                names,
                line_offset=line_offset,
            )
            is_motchallenge = bool(re.search("bb[ _]?left", lines[index], re.IGNORECASE))
            if is_motchallenge and "score" in names:
                table.columns["considered"] = table.columns["score"]
            return dataclasses.replace(
                drop_placeholder_boxes(table),
                units=units | row_units,
                first_frame=int(is_motchallenge),
                lists_frames=not is_motchallenge,
            )
    return None


def _parse_without_header(path: Path, lines: list[str], line_offset: int) -> Table:
    for index, delimiter, cells in _split_first_lines(lines):
        nonempty_cells = [cell for cell in cells if cell]
        # Frame and id, or frame and box, as detections may have any text for an id.
        has_box = len(cells) > 5 and all(map(NUMBER.search, cells[2:6]))
        has_frame = len(nonempty_cells) > 2 and NUMBER.fullmatch(nonempty_cells[0])
        if has_frame and (NUMBER.fullmatch(nonempty_cells[1]) or has_box):
            if len(cells) < 6:
                break
            rows = (_split_line(line, delimiter) for line in lines[index : index + MAX_TITLE_LINES])
            has_last_value = any("".join(row[len(cells) - 1 :]) for row in rows)
            return parse_motchallenge_rows(
                path, lines, index, delimiter, len(cells) - (not has_last_value), line_offset
            )
        if delimiter != " " and len(nonempty_cells) >= 6 and not NUMBER.match(nonempty_cells[0]):
            break  # a header with unknown names
    raise InputError(
        f"{path} needs a header with frame,id,x,y (meters), frame,id,left,top,width,height or "
        "frame,id,x1,y1,x2,y2 (pixels), or else MOTChallenge's rows with no header."
    )


def _split_first_lines(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Yields each line that may be the table's first, as each delimiter would split it."""
    return (
        (index, delimiter, _split_line(line, delimiter))
        for index, line in enumerate(lines[:MAX_TITLE_LINES])
        for delimiter in DELIMITERS
    )


def _split_line(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _convert_table(
    table: Table, extra_columns: tuple[str, ...], image_size: tuple[int, int] | None
) -> Tracks:
    """Returns the table's rows in its order, without ids. An empty coordinate is NaN."""
    if not (coordinate_names := find_coordinate_columns(table.columns, table.units)):
        raise InputError(f"{table.path} has no boxes. Each object needs a `bbox` or a `box`.")
    table = convert_units(table, table.columns.keys() & {*coordinate_names, *extra_columns})
    frames = table.parse_integers("frame")
    table.reject_rows(np.isnan(frames), "frame is empty. Every row needs a frame number")
    frames = frames.astype(int) - table.first_frame
    is_coco = "image_id" in table.columns and not table.lists_frames
    if is_coco and image_size and frames.min() == 1:
        report_diagnostic(
            "repaired",
            table.path,
            "image_id starts at 1, so image 1 is read as the source's first frame.",
        )
        frames -= 1
    coordinates = read_coordinates(table, coordinate_names, image_size)
    names = [*extra_columns, *(SHAPE_COLUMNS if coordinates.shape[1] == 4 else ())]
    names += [] if table.lists_frames else ["considered", "is_region"]
    columns = {x: table.parse_numbers(x) for x in names if x in table.columns and x != "class"}
    for name in columns.keys() & SHAPE_COLUMNS[1:]:
        table.reject_rows(columns[name] < 0, f"{name} is negative. Leave it empty if unknown")
    if (classes := read_classes(table)) is not None:
        columns["class"] = classes
    listed_frames = np.unique(frames) if table.lists_frames else None
    return Tracks(frames, np.full(len(frames), UNKNOWN_ID), coordinates, listed_frames, columns)


def _find_duplicates(keys: Int[np.ndarray, "keys rows"]) -> Bool[np.ndarray, "rows"]:
    order, is_duplicate = np.lexsort(keys), np.zeros(keys.shape[1], bool)
    is_duplicate[order[1:]] = (np.diff(keys[:, order]) == 0).all(0)
    return is_duplicate
