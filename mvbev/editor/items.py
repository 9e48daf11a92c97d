"""The editable part of a scene file as a list of items, and the way back into the file's values.

The page gets only these items, so no other value of the file, such as a URL, reaches it.
"""

import collections
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import BaseModel

from mvbev.scenes.scene import get_camera_name
from mvbev.scenes.schema import EMPTY_VALUES, MAX_MAGNITUDE, normalize_mapping

NAMED_KINDS = ("zones", "lines", "ignore")
SHAPE_KINDS = (*NAMED_KINDS, "area")
MARK_KINDS = ("floor_points", "floor_plan", "known_length", "scale", "control_points")
TEXT_KEYS = ("name", "start_time", "fps", "gsd")
DRONE_VIEW, PLAN_VIEW, TOP_VIEW, CAMERA_VIEW_PREFIX = "drone", "plan", "top", "camera:"

Point = tuple[float, float]
Keys = tuple[str, ...]  # a path into the file's values. A camera is selected by its name
Entries = dict[Keys, Any]


class Item(BaseModel):
    """Lengths are in the file's units. A shape has `points`, and a mark has `pixels`."""

    id: str
    kind: str  # one of `SHAPE_KINDS` or `MARK_KINDS`, or `cameras` or `setting`
    name: str = ""
    points: list[Point] = []  # on the floor, or in a drone's first frame. An area has two corners
    directions: tuple[str, str] = ("", "")
    pixels: dict[str, list[Point]] = {}  # by view
    value: list[float] | None = None  # a mark's position or length, or a camera's height
    text: str = ""  # a setting's value
    is_pending: bool = False  # more clicks are needed

    @property
    def is_finished(self) -> bool:
        """Only finished items are saved."""
        is_complete = self.kind not in MARK_KINDS or (self.value and any(self.pixels.values()))
        return bool(is_complete) and not self.is_pending


def read_items(values: dict[str, Any]) -> list[Item]:
    """Accepts any `values`. An invalid shape becomes an item with no points."""
    values = normalize_mapping(values)
    plan, known_length = (_get_mapping(values.get(key)) for key in ("floor_plan", "known_length"))
    texts = {key: values.get(key) for key in TEXT_KEYS} | {"floor_plan": plan.get("image")}
    items = [
        Item(id=f"setting:{key}", kind="setting", name=key, text=x if isinstance(x, str) else "")
        for key, x in texts.items()
    ]
    if "area" in values:
        ranges = _parse_rows([_get_mapping(values["area"]).get(axis) for axis in "xy"], 2)
        items.append(Item(id="area", kind="area", points=np.transpose(ranges).tolist()))
    for kind in NAMED_KINDS:
        for name, shape in _get_shapes(values.get(kind)).items():
            settings = _get_mapping(shape)
            points = _parse_rows(settings.get("points", shape), 2)
            items.append(Item(id=f"{kind}:{name}", kind=kind, name=name, points=points))
            if isinstance(names := settings.get("directions"), list) and len(names) == 2:
                items[-1].directions = str(names[0]), str(names[1])
    if "scale" in values:
        items.append(_make_mark("scale", "scale", DRONE_VIEW, values["scale"], 2))
    if known_length:
        view = f"{CAMERA_VIEW_PREFIX}{known_length.get('camera')}"
        row = [*_parse_numbers(known_length.get("pixels")), known_length.get("length")]
        items.append(_make_mark("known_length", "known_length", view, row, 2))
    for kind, view, rows in (
        ("control_points", DRONE_VIEW, values.get("control_points")),
        ("floor_plan", PLAN_VIEW, plan.get("points")),
    ):
        for index, row in enumerate(_get_list(rows)):
            items.append(_make_mark(f"{kind}:{index}", kind, view, row, 1))
    return items + list(_read_camera_items(values))


def _read_camera_items(values: dict[str, Any]) -> Iterator[Item]:
    """Rows of several cameras that share a floor position become one item."""
    points: dict[Any, Item] = {}
    for name, camera in _get_cameras(values).items():
        camera, view = normalize_mapping(camera), CAMERA_VIEW_PREFIX + name
        height = _parse_numbers(camera.get("height")) or None
        yield Item(id=f"cameras:{name}", kind="cameras", name=name, value=height)
        for row in _get_list(camera.get("floor_points")):
            point = _make_mark(f"floor_points:{len(points)}", "floor_points", view, row, 1)
            key = tuple(point.value) if point.value else point.id
            if key in points and view not in points[key].pixels:
                points[key].pixels |= point.pixels
            else:
                points[point.id if key in points else key] = point
    yield from points.values()


def _make_mark(item_id: str, kind: str, view: str, row: Any, pixel_count: int) -> Item:
    """`row` is pixels, then a value. If only the pixels can be read, the mark is unfinished."""
    numbers = _parse_numbers(row)
    pixels = _parse_numbers(_get_list(row)[: 2 * pixel_count])
    is_valid = len(numbers) == pixel_count + 3  # a pixel and a position, or two and a length
    pixels = numbers[: 2 * pixel_count] if is_valid else pixels
    pixels = pixels if len(pixels) == 2 * pixel_count else []
    value = numbers[2 * pixel_count :] if is_valid else None
    return Item(
        id=item_id, kind=kind, pixels={view: np.reshape(pixels, (-1, 2)).tolist()}, value=value
    )


def make_entries(items: list[Item]) -> Entries:
    """Returns the file's values for the finished `items`."""
    entries: Entries = collections.defaultdict(list)
    for item in items:
        if item.is_finished:
            for keys, value in _list_item_values(item):
                is_row = keys[-1].endswith("points") and item.kind not in NAMED_KINDS
                entries[keys] = sorted([*entries[keys], value]) if is_row else value
    return dict(entries)


def _list_item_values(item: Item) -> Iterator[tuple[Keys, Any]]:
    points = [list(point) for point in item.points]
    if item.kind in NAMED_KINDS:
        left, right = item.directions
        line = {"points": points, "directions": [left or "left", right or "right"]}
        yield (item.kind, item.name), line if left or right else points
    elif item.kind == "area":
        yield ("area",), dict(zip("xy", map(sorted, zip(*points, strict=True)), strict=False))
    elif item.kind == "setting" and item.text:
        yield (item.name,) if item.name in TEXT_KEYS else ("floor_plan", "image"), item.text
    elif item.kind == "cameras" and item.value:
        yield ("cameras", item.name, "height"), item.value[0]
    for view, pixels in item.pixels.items():
        camera = view.removeprefix(CAMERA_VIEW_PREFIX)
        row = [*np.ravel(pixels).tolist(), *(item.value or ())]
        if item.kind == "known_length":
            yield (item.kind,), {"camera": camera, "pixels": row[:4], "length": row[4]}
        elif item.kind == "floor_points":
            yield ("cameras", camera, item.kind), row
        else:
            yield ("floor_plan", "points") if item.kind == "floor_plan" else (item.kind,), row


def find_changes(base: list[Item], items: list[Item]) -> Entries:
    """Returns the entries in which `items` differ from `base`. None marks a deleted one."""
    old, new = make_entries(base), make_entries(items)
    changes = {keys: new.get(keys) for keys in old | new if old.get(keys) != new.get(keys)}
    # An invalid mark in the file has no entry. Deleting it rewrites the entry that held it.
    ids = {item.id for item in items}
    for item in base:
        if not item.is_finished and item.id not in ids:
            completed = item.model_copy(update={"value": [0] * 5})
            changes |= {keys: new.get(keys) for keys, _ in _list_item_values(completed)}
    return changes


def apply_changes(values: dict[str, Any], changes: Entries) -> dict[str, Any]:
    """Returns a copy of `values` with `changes`. Keys keep their case, and rows their order."""
    values = copy.deepcopy(values)
    for (*parents, key), value in changes.items():
        mapping: dict[str, Any] | None = values
        if parents and parents[0] == "cameras":
            mapping = _get_cameras(values).get(parents[1])
        elif parents:
            parent = _find_key(values, parents[0])
            mapping = values[parent] = _get_shapes(values.get(parent))
        if mapping is None:  # the camera has been removed from the file
            continue
        is_shape = bool(parents) and parents[0] in NAMED_KINDS
        key = key if is_shape else _find_key(mapping, key)
        if value is None:
            mapping.pop(key, None)
        elif key.lower().endswith("points") and not is_shape:
            mapping[key] = _order_rows(value, _get_list(mapping.get(key)))
        else:
            mapping[key] = value
    for keys in changes:
        if values.get(key := _find_key(values, keys[0])) in EMPTY_VALUES:
            del values[key]
    return values


def _order_rows(rows: list[list[float]], old_rows: list) -> list[list[float]]:
    """A row takes the index of an old row with its pixel or its position. New rows come last."""
    old_rows = [_parse_numbers(row) for row in old_rows]

    def find_index(row: list[float]) -> int:
        matches = (i for i, old in enumerate(old_rows) if row[:2] == old[:2] or row[2:] == old[2:])
        return next(matches, len(old_rows))

    return sorted(rows, key=find_index)


def _find_key(mapping: dict[str, Any], key: str) -> str:
    return next((other for other in mapping if other.lower() == key), key)


def _get_cameras(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Of two cameras with one name, returns the first."""
    cameras: dict[str, dict[str, Any]] = {}
    for index, camera in enumerate(_get_list(values.get(_find_key(values, "cameras")))):
        if isinstance(camera, dict):
            cameras.setdefault(get_camera_name(camera, index), camera)
    return cameras


def _get_shapes(value: Any) -> dict[str, Any]:
    """`ignore` may be a list, whose shapes are named by number."""
    if isinstance(value, dict):
        return value
    return {str(number): shape for number, shape in enumerate(_get_list(value), 1)}


def _get_mapping(value: Any) -> dict[str, Any]:
    return normalize_mapping(value) if isinstance(value, dict) else {}


def _get_list(value: Any) -> list:
    return value if isinstance(value, list) else []


def _parse_numbers(value: Any) -> list[float]:
    """Returns the flattened numbers, or none if any is invalid."""
    try:
        numbers = np.array(value, float).ravel()
    except (TypeError, ValueError):
        return []
    return numbers.tolist() if (np.abs(numbers) < MAX_MAGNITUDE).all() else []


def _parse_rows(value: Any, length: int) -> list:
    rows = [_parse_numbers(row) for row in _get_list(value)]
    return rows if all(len(row) == length for row in rows) else []
