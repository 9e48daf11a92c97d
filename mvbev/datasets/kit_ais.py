"""Reads the KIT AIS vehicle sequences: one directory each, with images and one XML file."""

import functools
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, ParseError, XMLPullParser

import numpy as np

from mvbev.datasets.recording import Flights, Shot
from mvbev.errors import InputError
from mvbev.files import list_files, read_text
from mvbev.geometry.boxes import make_boxes
from mvbev.readers.images import decode_image
from mvbev.records import Vehicles

TEST_SEQUENCES = ("MunichCrossroad02", "MunichStreet02", "MunichStreet04", "StuttgartCrossroad01")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg")
DEFAULT_FRAME_INTERVAL_S = 0.5  # for a sequence with no timestamps
RESTORE_HINT = "Correct it, or download the file again"


def read_kit_ais(directory: Path) -> Flights:
    """Reads the download's `Training` sequences, the labelled ones, with the thesis's split."""
    root = next(
        (path for path in directory.iterdir() if path.name.lower() == "training"), directory
    )
    entries = [
        entry
        for path in sorted(root.iterdir())
        if path.is_dir() and list_files(path, (".xml", *IMAGE_SUFFIXES)) and path.name[0] != "."
        for entry in _read_sequence(path)
    ]
    if {shot.split for shot, _ in entries} != {"train", "test"}:
        raise InputError(
            f"{directory} needs one directory per sequence, with its XML file and images: at least "
            f"one of {', '.join(TEST_SEQUENCES)} to test on, and another to train on."
        )
    return Flights(*zip(*entries, strict=True))


def _read_sequence(directory: Path) -> Iterator[tuple[Shot, Path]]:
    files = list_files(directory, (".xml",))
    files = [path for path in files if path.stem.lower() == directory.name.lower()] or files
    if len(files) != 1:
        raise InputError(
            f"{directory} needs its labels as {directory.name}.xml. Restore that file."
        )
    images = {path.name.lower(): path for path in list_files(directory, IMAGE_SUFFIXES)}
    frames = {}
    for element in _read_frame_elements(files[0]):
        try:
            number = _parse_integer(element, "number")
            name = PureWindowsPath(element.get("file", "")).name
            if number in frames:
                raise ValueError("duplicate frame number")
            if name.lower() not in images:
                raise ValueError(f"its image {name!r} is not in {directory}")
            key = "gsd" if "gsd" in element.attrib else "pixel_size"
            scale = _parse_float(element, key, is_positive=True) if key in element.attrib else None
            frames[number] = (
                images[name.lower()],
                _parse_timestamp(element),
                scale,
                _parse_vehicles(element),
            )
        except ValueError as error:
            raise InputError(
                f"{files[0]}, frame {element.get('number')}: {error}. {RESTORE_HINT}."
            ) from None

    numbers = sorted(frames)
    times = _compute_times(files[0], numbers, [frames[number][1] for number in numbers])
    split = "test" if directory.name.lower() in map(str.lower, TEST_SEQUENCES) else "train"
    for number, time in zip(numbers, times, strict=True):
        image_path, _, scale, labels = frames[number]
        read_image = functools.partial(_read_validated_image, image_path, frames[numbers[0]][0])
        yield Shot(directory.name, split, number, time, scale, labels, read_image), image_path


def _read_frame_elements(path: Path) -> list[Element]:
    parser: XMLPullParser = XMLPullParser(["start"])
    frames: list[Element] = []
    try:
        parser.feed(read_text(path).strip())
        # `extend` keeps the frames that precede a parse error.
        frames.extend(
            x for *_, x in parser.read_events() if isinstance(x, Element) and x.tag == "frame"
        )
        parser.close()
    except ParseError as error:
        location = (
            f"in or after frame {frames[-1].get('number')}" if frames else "before its first frame"
        )
        raise InputError(
            f"{path} is truncated or malformed {location} ({error}). {RESTORE_HINT}."
        ) from None
    if all(frame.find("objectlist") is None for frame in frames):
        raise InputError(f"{path} has no <frame> with an <objectlist>. {RESTORE_HINT}.")
    return frames


def _parse_vehicles(frame: Element) -> Vehicles | None:
    if frame.find("objectlist") is None:
        return None
    rows = {}
    for vehicle in frame.iter("object"):
        vehicle_id = _parse_integer(vehicle, "id")
        box, shape = vehicle.find("box"), vehicle.find("representation")
        if vehicle_id in rows:
            raise ValueError(f"duplicate id {vehicle_id}")
        if box is None:
            raise ValueError(f"id {vehicle_id} has no <box>")
        # In the oriented box, h is the vehicle's length and w its breadth.
        rows[vehicle_id] = [
            np.nan if element is None else _parse_float(element, key, is_positive=key in "wh")
            for element, keys in ((box, ("xc", "yc", "w", "h")), (shape, ("o", "h", "w")))
            for key in keys
        ]
    values = np.reshape(list(rows.values()), (-1, 7))
    shapes = np.c_[values[:, 4] % 360, values[:, 5:]]
    return Vehicles(np.array(list(rows), int), make_boxes(values[:, :2], values[:, 2:4]), shapes)


def _parse_float(element: Element, key: str, is_positive: bool = False) -> float:
    try:
        value = float(element.get(key, ""))
    except ValueError:
        value = np.nan
    if not (0 if is_positive else -1e9) < value < 1e9:
        expected = "a positive number" if is_positive else "a number"
        raise ValueError(
            f"{key} in <{element.tag}> is {element.get(key)!r}, and must be {expected}"
        )
    return value


def _parse_integer(element: Element, key: str) -> int:
    if (value := _parse_float(element, key)) < 0 or value % 1:
        raise ValueError(f"{key} in <{element.tag}> is {value:g}, and must be an integer >= 0")
    return int(value)


def _parse_timestamp(frame: Element) -> datetime | None:
    text = frame.get("utc", "").strip()
    return datetime.strptime(text, "%Y-%b-%d %H:%M:%S" + ".%f" * ("." in text)) if text else None


def _compute_times(
    path: Path, numbers: list[int], timestamps: list[datetime | None]
) -> list[float]:
    """Returns seconds since the first frame."""
    valid_timestamps = [timestamp for timestamp in timestamps if timestamp]
    if not valid_timestamps:
        return [(number - numbers[0]) * DEFAULT_FRAME_INTERVAL_S for number in numbers]
    for number, timestamp, previous in zip(
        numbers, timestamps, [datetime.min, *valid_timestamps], strict=False
    ):
        if timestamp is None or timestamp <= previous:
            raise InputError(f"{path}, frame {number}: utc must increase. {RESTORE_HINT}.")
    return [(timestamp - valid_timestamps[0]).total_seconds() for timestamp in valid_timestamps]


def _read_validated_image(path: Path, first_path: Path) -> bytes:
    encoded = path.read_bytes()
    if decode_image(encoded, path).shape != decode_image(first_path.read_bytes(), first_path).shape:
        raise InputError(
            f"{path} and {first_path.name} differ in size. Restore the original images."
        )
    return encoded
