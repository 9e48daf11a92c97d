"""Derives the order, numbers and times of frames from the names of per-frame files."""

import collections
import datetime
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.files import list_files

FrameNumbers = Mapping[str, int]  # by file stem

METADATA_FILES = ("classes.txt", "labels.txt", "notes.json")  # of labelling tools
TIME_PATTERN = (
    r"(?P<hour>\d\d)[-_:.h]?(?P<minute>\d\d)[-_:.m]?(?P<second>\d\d)(?:[-_.,s]?(?P<fraction>\d+))?"
)
DATE_PATTERNS = (
    r"(?P<year>\d{4})[-_.]?(?P<month>\d\d)[-_.]?(?P<day>\d\d)\D{0,4}",
    r"(?P<day>\d\d)[-_.]?(?P<month>\d\d)[-_.]?(?P<year>\d{4})\D{0,4}",
    r"(?P<month>\d\d)[-_.]?(?P<day>\d\d)[-_.]?(?P<year>\d{4})\D{0,4}",
)
COPY_SUFFIX = r"(?<=\d)(?![-_]\d+$)[ _(-]|$"  # its start; the 500 of 3_500 is a fraction
MIN_UNIX_S, MAX_UNIX_S = 1e9, 4e9  # the years 2001 to 2096
MAX_GAP_S = 7 * 24 * 3600
RATE_TOLERANCE = 0.1  # relative, between `fps` and the rate of the timestamps

Values = Float[np.ndarray, "files"]


def list_frame_files(directory: Path) -> list[Path]:
    """Returns the text files, or else the JSON files. Ultralytics puts them under `labels`."""
    directory = directory / "labels" if (directory / "labels").is_dir() else directory
    files = [x for x in list_files(directory, (".txt", ".json")) if x.name not in METADATA_FILES]
    return [path for path in files if path.suffix.lower() == ".txt"] or files


def number_frames(
    source: Path, stems: Iterable[str], known_numbers: FrameNumbers | None = None
) -> FrameNumbers:
    """Returns `known_numbers` if it has every stem. Else stems are 1-based, unless one is 0."""
    stems = sorted(set(stems))
    if known_numbers is not None and all(stem in known_numbers for stem in stems):
        return known_numbers
    matches = [match for stem in stems if (match := re.fullmatch(r"(.*?)(\d{1,15})(\D*)", stem))]
    numbers = {match.string: int(match[2]) for match in matches}
    patterns = {(match[1], match[3]) for match in matches}
    if len(patterns) > 1 or len(set(numbers.values())) < len(stems):
        raise InputError(
            f"{source}: the names from {stems[0]} to {stems[-1]} are not one numbered sequence. "
            "Use the files of one video, named as in clip_1, clip_2."
        )
    first_number = min([1, *numbers.values()])
    return {stem: number - first_number for stem, number in numbers.items()}


class FrameIndex(NamedTuple):
    files: tuple[Path, ...]
    numbers: Int[np.ndarray, "files"]  # from 0
    times: Values  # seconds from 0


def get_natural_key(path: Path) -> list:
    """Sorts 2.png before 10.png."""
    tokens = re.split(r"(\d+)", path.stem.lower())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def index_consecutively(files: Sequence[Path], fps: float) -> FrameIndex:
    return FrameIndex(tuple(files), np.arange(len(files)), np.arange(len(files)) / fps)


def find_duplicates(files: Sequence[Path]) -> dict[Path, Path]:
    """Maps 3.jpg, `3 (1).png` and `Copy of 3.png` to 3.png, where that exists too."""
    paths_by_stem = {x.stem.lower(): x for x in files}  # .png sorts after .jpg, so it is kept

    def find_original(path: Path) -> Path:
        stem = path.stem.lower().removeprefix("copy of ")
        prefixes = (stem[: match.start()] for match in re.finditer(COPY_SUFFIX, stem))
        return next((paths_by_stem[x] for x in prefixes if x in paths_by_stem), path)

    return {path: original for path in files if (original := find_original(path)) != path}


def find_unrelated_files(files: Sequence[Path]) -> list[Path]:
    """Returns files with a unique name pattern, such as thumbnail.jpg, if they are at most 25%."""
    patterns = [_get_pattern(path) for path in files]
    counts = collections.Counter(patterns)
    counts.update(x.removesuffix(" (0)") for x in patterns if x.endswith(" (0)"))  # a, a (2), a (3)
    unrelated = [path for path, x in zip(files, patterns, strict=True) if counts[x] == 1]
    return unrelated if len(unrelated) <= len(files) / 4 else []


def index_by_name(files: Sequence[Path], fps: float) -> FrameIndex:
    """`files` are in natural order, and `fps` is their rate where no file is missing."""
    if len(files) < 2:
        return index_consecutively(files, fps)
    candidates = [x for x in _parse_names(files) if len(np.unique(x[0])) == len(files)]
    if not candidates:
        report_diagnostic(
            "note",
            files[0].parent,
            "the file names have no single counter or timestamp. They are read in natural "
            f"order, from {files[0].name} to {files[-1].name}, with no frame missing.",
        )
        return index_consecutively(files, fps)
    # 000100 may be a counter or a time of day, and 0.1 one number or two.
    values, unit_s = min(candidates, key=lambda candidate: _measure_irregularity(candidate[0]))
    order = np.argsort(values)
    files, values = [files[index] for index in order], values[order] - values.min()
    spacing = _estimate_spacing(np.diff(values))
    times = values / spacing / fps
    if unit_s and abs(spacing * unit_s * fps - 1) < RATE_TOLERANCE:
        times = values * unit_s
    elif spacing != 1 or unit_s:
        spacing_text = f"{spacing * unit_s:.3g} s" if unit_s else f"{spacing:.4g}"
        report_diagnostic(
            "note",
            files[0].parent,
            f"the file names advance by about {spacing_text}. With fps={fps:g}, that counts as "
            f"one frame and {1 / fps:.3g} s.",
        )
    if np.diff(times).max() > MAX_GAP_S:
        index = int(np.diff(times).argmax())
        raise InputError(
            f"{files[0].parent}: by their names, {files[index].name} and {files[index + 1].name} "
            "are over a week apart. Move the images of other recordings to another directory."
        )
    numbers = np.r_[0, np.rint(np.diff(values) / spacing).clip(1).astype(int).cumsum()]
    is_regular = np.abs(times - numbers / fps).max() < 0.0011  # names are often rounded to 1 ms
    return FrameIndex(tuple(files), numbers, numbers / fps if is_regular else times)


def _get_pattern(path: Path) -> str:
    return re.sub(r"\d+(\.\d+)?", "0", path.stem.lower())


def _parse_names(files: Sequence[Path]) -> Iterator[tuple[Values, float | None]]:
    """Yields each interpretation of the names as values, with its unit in seconds if known."""
    # ROS writes Unix time as seconds_nanoseconds.
    stems = [re.sub(r"(?<!\d)(\d{10})_(\d{9})(?!\d)", r"\1.\2", path.stem) for path in files]
    has_one_pattern = len(set(map(_get_pattern, files))) == 1
    for date_pattern in DATE_PATTERNS:
        if (values := _parse_times(stems, date_pattern)) is not None:
            yield values, 1
    for number_pattern in (r"\d+", r"\d+(?:\.\d+)?") if has_one_pattern else ():
        rows = [re.findall(number_pattern, stem) for stem in stems]
        if len(set(map(len, rows))) == 1:
            column = next((x for x in zip(*rows, strict=True) if len(set(x)) > 1), ("0",))
            values = np.array(column, float)
            units = [x for x in (1, 1e-3, 1e-6, 1e-9) if MIN_UNIX_S < values[0] * x < MAX_UNIX_S]
            yield values, units[0] if units else 1 if "." in "".join(column) else None
    if (values := _parse_times(stems, "")) is not None:
        yield values, 1


def _parse_times(stems: Sequence[str], date_pattern: str) -> Values | None:
    """Returns seconds, or None unless every name has a valid date and time."""
    pattern, seconds, fractions = re.compile(rf"(?<!\d){date_pattern}{TIME_PATTERN}(?!\d)"), [], []
    for stem in stems:
        if not (match := pattern.search(stem)):
            return None
        fields = {"year": "2000", "month": "1", "day": "1"} | match.groupdict("0")
        fractions.append(float(f"0.{fields.pop('fraction')}"))
        try:
            time = datetime.datetime(**{name: int(text) for name, text in fields.items()})  # type: ignore[arg-type]
        except ValueError:
            return None
        seconds.append((time - datetime.datetime(2000, 1, 1)).total_seconds())
    values = np.subtract(seconds, min(seconds)) + fractions
    # A counter suffix, read as a fraction of a second, makes the intervals irregular.
    intervals = np.diff(np.sort(values))
    is_counter = len(set(seconds)) > 1 and 0 < max(fractions) < 0.5 and intervals.min() < 0.015
    return None if is_counter else values


def _estimate_spacing(intervals: Float[np.ndarray, "intervals"]) -> float:
    """Returns the mean interval where no file is missing."""
    if np.quantile(intervals, 0.25, method="lower") == 1:
        return 1
    return float(intervals[intervals < 1.75 * np.quantile(intervals, 0.5, method="lower")].mean())


def _measure_irregularity(values: Values) -> float:
    intervals = np.diff(np.sort(values))
    return round(float(np.abs(intervals / _estimate_spacing(intervals) - 1).mean()), 3)
