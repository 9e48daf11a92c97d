"""The first entry of the .SRT file that a DJI drone writes beside its video."""

import contextlib
import datetime
import math
import re
from pathlib import Path
from typing import NamedTuple

from mvbev.files import list_files, read_text

NUMBER = r"([-+]?\d+(?:\.\d+)?)"
DEFAULT_FOCAL_LENGTH_MM = 24  # the 35 mm equivalent of most of DJI's main cameras
FRAME_WIDTH_MM = 34.6  # of a 4:3 sensor with the diagonal of 35 mm film
MIN_ALTITUDE_M = 10
MAX_TILT_DEGREES = 10


class Telemetry(NamedTuple):
    """A value is None if the file lacks it."""

    path: Path
    start_time: datetime.datetime | None  # local, at the video's first frame
    position: tuple[float, float] | None  # longitude, latitude
    ground_width_m: float | None  # of the image, if the ground is level with the take-off point
    yaw: float | None  # of the image's top, in degrees clockwise from north


def read_telemetry(video_path: Path) -> Telemetry | None:
    """Returns None if `video_path` has no subtitle file of the same name."""
    paths = [x for x in list_files(video_path.parent, (".srt",)) if x.stem == video_path.stem]
    if not paths:
        return None
    _, _, text = read_text(paths[0]).partition("-->")
    text = text.partition("-->")[0]

    def find_number(pattern: str) -> float | None:
        match = re.search(rf"\b(?:{pattern})\s*[:=]?\s*{NUMBER}", text, re.IGNORECASE)
        return float(match[1]) if match else None

    longitude, latitude = find_number("longt?itude"), find_number("latitude")
    if match := re.search(rf"(?:GPS|RTK)\s*\(\s*{NUMBER}\s*,\s*{NUMBER}", text):
        longitude, latitude = float(match[1]), float(match[2])
    position = None
    # Both are 0 without a satellite fix.
    if longitude and latitude and abs(longitude) <= 180 and abs(latitude) <= 90:
        position = longitude, latitude

    focal_length = find_number("focal_len") or DEFAULT_FOCAL_LENGTH_MM
    if re.search(r"focal_len\s*:\s*\d{3,}(?![\d.])", text):  # older models write tenths
        focal_length /= 10
    altitude, pitch = find_number("rel_alt|barometer|H") or 0, find_number("gb_pitch")
    if altitude < MIN_ALTITUDE_M or not math.isclose(
        -90 if pitch is None else pitch, -90, abs_tol=MAX_TILT_DEGREES
    ):
        return Telemetry(paths[0], _parse_time(text), position, None, None)
    ground_width_m = altitude * FRAME_WIDTH_MM / focal_length
    return Telemetry(paths[0], _parse_time(text), position, ground_width_m, find_number("gb_yaw"))


def _parse_time(text: str) -> datetime.datetime | None:
    pattern = r"(\d{4})[-./](\d\d?)[-./](\d\d?)\s+(\d\d?):(\d\d):(\d\d)(?:[.,:](\d{3}))?"
    if match := re.search(pattern, text):
        year, month, day, hour, minute, second, milliseconds = map(int, match.groups("0"))
        with contextlib.suppress(ValueError):
            return datetime.datetime(year, month, day, hour, minute, second, 1000 * milliseconds)
    return None
