"""Flattens COCO's and Ultralytics' JSON to one row per object."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mvbev.errors import InputError
from mvbev.files import read_text
from mvbev.readers.columns import BOX, normalize_header
from mvbev.readers.frame_numbers import FrameNumbers, number_frames
from mvbev.readers.tables import Table

Record = dict[str, Any]

FRAME_KEYS = ("frame", "frame_id", "frame_index", "frame_idx", "frame_number", "image_id")
LIST_KEYS = ("annotations", "detections", "objects", "predictions", "results", "frames")
# By the key of a box, the columns that its values fill if it is a list.
BOX_COLUMNS = {"box": [], "bbox": BOX, "poly": [f"{axis}{n}" for n in range(1, 5) for axis in "xy"]}


def parse_json_table(path: Path, text: str, frame_numbers: FrameNumbers | None) -> Table:
    """Reads one document, or JSON Lines."""
    document = _decode_json(path, text)
    records = list(_find_records(path, document, None))
    if any(record["frame"] is None for record in records):
        raise InputError(
            f"{path}: an object has no `frame` or `image_id`. Add one, or use one list per frame "
            "or a directory with one JSON file per frame."
        )
    known_numbers, file_names = frame_numbers or {}, _find_file_names(document)
    stems = [_get_stem(x.get("file_name", file_names.get(str(x["frame"])))) for x in records]
    if not all(stem in known_numbers for stem in stems):
        stems = [_get_stem(record["frame"]) for record in records]
        names = (x["frame"] for x in records if isinstance(x["frame"], str))
        if all(re.fullmatch(r"0|[1-9]\d*", name) for name in names):  # numbers, not file names
            return _build_table(path, records)
    numbers = number_frames(path, stems, frame_numbers)
    for record, stem in zip(records, stems, strict=True):
        record["frame"] = numbers[stem]
        record.pop("image_id", None)
    return _build_table(path, records)


def read_json_directory(directory: Path, frames: Mapping[Path, int]) -> Table:
    records = [
        record | {"frame": frame}
        for path, frame in frames.items()
        for record in _find_records(path, _decode_json(path, read_text(path)), frame)
    ]
    return _build_table(directory, records)


def _find_file_names(document: Any) -> dict[str, Any]:
    """Returns the file names in COCO's `images`, by image id."""
    images = document.get("images") if isinstance(document, dict) else None
    images = images if isinstance(images, list) else []
    return {str(x.get("id")): x.get("file_name") for x in images if isinstance(x, dict)}


def _get_stem(name: Any) -> str:
    return re.sub(r"^.*[/\\]|\.[A-Za-z]{3,4}$", "", str(name))


def _decode_json(path: Path, text: str) -> Any:
    try:
        try:
            return json.loads(text) if text.strip() else []
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
            return json.loads("[" + ",\n".join(filter(str.strip, text.split("\n"))) + "]")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Export it again.") from None


def _find_records(path: Path, node: Any, frame: Any, depth: int = 0) -> Iterator[Record]:
    """Yields each object. Its frame is its own key, or else that of the enclosing container."""
    if isinstance(node, dict):
        frame = next((node[key] for key in FRAME_KEYS if key in node), frame)
        if any(key in node for key in BOX_COLUMNS) or not any(
            isinstance(value, list | dict) for value in node.values()
        ):
            yield _flatten_record(path, node, frame)
            return
        children = [(frame, node[key]) for key in LIST_KEYS if key in node][:1] or [*node.items()]
    elif isinstance(node, list):
        children = [(i if isinstance(x, list) else frame, x) for i, x in enumerate(node)]
    if depth > 5 or not isinstance(node, list | dict):
        raise InputError(
            f"{path} is neither COCO's JSON (objects with `image_id` and `bbox`) nor Ultralytics' "
            "(objects with `box`). Export one of those, or a CSV."
        )
    for child_frame, child in children:
        yield from _find_records(path, child, child_frame, depth + 1)


def _flatten_record(path: Path, node: Record, frame: Any) -> Record:
    record = node | {"frame": frame}
    if "image_id" in node:
        record.pop("id", None)  # COCO's `id` numbers annotations, not tracks
        record["is_region"] = int(node.get("iscrowd") == 1)
    for key, names in BOX_COLUMNS.items():
        value = record.pop(key, {})
        if isinstance(value, dict):
            record |= value
        elif isinstance(value, list) and len(value) == len(names):
            record |= dict(zip(names, value, strict=True))
        else:
            raise InputError(
                f"{path}: `{key}` is {str(value)[:60]}. Use `bbox` as [left, top, width, height], "
                "or `box` as an object with x1, y1, x2 and y2."
            )
    return record


def _build_table(path: Path, records: list[Record]) -> Table:
    keys = list(dict.fromkeys(key for record in records for key in record)) or ["frame", *BOX]
    names, _ = normalize_header(keys)
    columns: dict = {
        name: ["" if (value := record.get(key)) is None else str(value) for record in records]
        for key, name in zip(keys, names, strict=True)
        if key not in ("segmentation", "segments", "keypoints")
    }
    return Table(path, ",", range(len(records)), columns, lambda i: f"{path}, object {i + 1}")
