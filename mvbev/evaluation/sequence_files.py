"""Pairs the label and track files of each sequence."""

import re
from pathlib import Path

from mvbev.errors import InputError
from mvbev.files import list_files, read_text
from mvbev.readers.frame_numbers import FrameNumbers, list_frame_files, number_frames

# A YOLO line, whose x and y are fractions, or a list of Ultralytics' objects with no frame key.
PER_FRAME_CONTENT = re.compile(r'\s*(\S+([ \t]+0?\.\d+){2}[ \t]|\[\s*\{\s*"name")')


def pair_files(labels: Path, tracks: Path) -> dict[str, tuple[Path, Path]]:
    """Returns each sequence's labels and tracks. A directory of per-frame files is one sequence."""
    for path in (labels, tracks):
        if not path.exists():
            raise InputError(f"{path}: no such file or directory. Check the path.")
    has_sequences = [path.is_dir() and not _has_frame_files(path) for path in (labels, tracks)]
    if not any(has_sequences):
        return {tracks.stem: (labels, tracks)}
    if not all(has_sequences):
        raise InputError(
            f"Of {labels} and {tracks}, only one is a directory of sequences. Pass two files or "
            "two such directories."
        )
    label_files = {path.parents[1].name: path for path in sorted(labels.glob("*/gt/gt.txt"))}
    label_files = label_files or _index_files(labels, (".txt", ".csv"))
    track_files = _index_files(tracks, (".json", ".txt", ".csv"))
    if not label_files:
        raise InputError(f"{labels} has no NAME.csv, NAME.txt or NAME/gt/gt.txt. Check the path.")
    if missing_names := [name for name in label_files if name not in track_files]:
        raise InputError(
            f"{tracks} has no {missing_names[0]}.csv or .txt for {label_files[missing_names[0]]}. "
            "Add it, even if empty, or remove those labels."
        )
    return {name: (path, track_files[name]) for name, path in label_files.items()}


def number_shared_frames(labels: Path, tracks: Path) -> FrameNumbers | None:
    """Numbers the files of two per-frame directories together, so that equal names match."""
    if not (labels.is_dir() and tracks.is_dir()):
        return None
    stems = {file.stem for path in (labels, tracks) for file in list_frame_files(path)}
    try:
        return number_frames(labels, stems)
    except InputError:  # unrelated images
        return {stem: index for index, stem in enumerate(sorted(stems))}


def find_benchmark(labels: Path) -> str | None:
    """Returns MOT16, MOT17 or MOT20, if the labels' seqinfo.ini, file or directory names one."""
    directory = labels.absolute().parent
    directory = directory.parent if directory.name == "gt" else directory
    sequence_info = read_text(path) if (path := directory / "seqinfo.ini").is_file() else ""
    match = re.search(r"(?i)MOT(16|17|20)(?!\d)", f"{sequence_info} {labels.stem} {directory.name}")
    return match[0].upper() if match else None


def _has_frame_files(directory: Path) -> bool:
    for path in list_frame_files(directory)[:100]:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            if PER_FRAME_CONTENT.match(file.read(200)):
                return True
    return False


def _index_files(directory: Path, suffixes: tuple[str, ...]) -> dict[str, Path]:
    """Returns files by stem. Later `suffixes` take precedence."""
    return {path.stem: path for suffix in suffixes for path in list_files(directory, (suffix,))}
