"""The files that `mvbev.track` writes, and the record that `api.track` returns."""

import contextlib
import csv
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mvbev.analysis.counting import TABLE_BUILDERS, Table
from mvbev.diagnostics import Diagnostic
from mvbev.errors import InputError
from mvbev.files import acquire_lock, open_atomically, write_atomically
from mvbev.readers.track_files import write_motchallenge, write_tracks
from mvbev.records import Tracks
from mvbev.result_directory import StagedResults, stage_results

TRACKS_FILE, MOTCHALLENGE_FILE = "tracks.csv", "tracks.txt"
VIDEO_FILE, REPORT_FILE = "tracks.mp4", "report.html"
EVENTS_FILE, GEOJSON_FILE = "events.csv", "tracks.geojson"
TABLE_FILES = [f"{name}{suffix}.csv" for name in TABLE_BUILDERS for suffix in ("", "_by_class")]
SCENE_FILES = (VIDEO_FILE, REPORT_FILE, EVENTS_FILE, *TABLE_FILES, "cameras.csv", GEOJSON_FILE)
FILES = [TRACKS_FILE, MOTCHALLENGE_FILE, *SCENE_FILES]


class TrackResult(NamedTuple):
    tracks: Tracks  # the rows of tracks.csv
    tables: dict[str, Table]  # the other CSV files by stem, each with its header as the first row
    output_directory: Path  # a subdirectory of `out` if partial results would replace complete ones
    summary: str
    diagnostics: tuple[Diagnostic, ...] = ()

    def __str__(self) -> str:
        return self.summary


@contextlib.contextmanager
def stage_outputs(
    output_directory: Path, input_paths: Sequence[Path | None], keeps_scene_files: bool
) -> Iterator[StagedResults]:
    """Rejects, before any work, a directory in which a result would replace another file."""
    for path in filter(None, input_paths):
        if path.resolve() in [(output_directory / name).resolve() for name in FILES]:
            raise InputError(f"The result would replace {path}. Choose another --out.")
    if output_directory.is_file():
        raise InputError(f"{output_directory} is a file. Give a directory as --out.")
    optional_names = SCENE_FILES if keeps_scene_files else ()
    with (
        acquire_lock(output_directory),
        stage_results(output_directory, FILES, optional_names) as results,
    ):
        yield results


def write_track_files(directory: Path, tracks: Tracks) -> None:
    write_tracks(directory / TRACKS_FILE, tracks)
    if tracks.are_boxes:
        write_motchallenge(directory / MOTCHALLENGE_FILE, tracks)
    if {"longitude", "latitude"} <= tracks.columns.keys():
        _write_geojson(directory / GEOJSON_FILE, tracks)


def _write_geojson(path: Path, tracks: Tracks) -> None:
    """Writes one feature for each track: a line, or a point if it has only one position."""
    columns = tracks.columns
    order = tracks.ids.argsort(stable=True)
    order = order[np.isfinite(columns["longitude"] + columns["latitude"])[order]]
    track_rows = np.split(order, np.flatnonzero(np.diff(tracks.ids[order])) + 1)
    with open_atomically(path) as file:
        file.write(b'{"type": "FeatureCollection", "features": [')
        for index, rows in enumerate(filter(len, track_rows)):
            points = np.c_[columns["longitude"][rows], columns["latitude"][rows]].round(8).tolist()
            geometry = {"type": "LineString", "coordinates": points}
            if len(points) == 1:
                geometry = {"type": "Point", "coordinates": points[0]}
            start_s, end_s = columns["time"][rows[[0, -1]]].round(3).tolist()
            properties = {"id": int(tracks.ids[rows[0]]), "start": start_s, "end": end_s}
            if "class" in columns:
                properties["class"] = columns["class"][rows[-1]]
            feature = {"type": "Feature", "properties": properties, "geometry": geometry}
            file.write(f"{',' if index else ''}\n{json.dumps(feature)}".encode())
        file.write(b"\n]}\n")


def describe_tracks(directory: Path, track_count: int) -> str:
    return f"{track_count} tracks are in {directory / TRACKS_FILE}"


def describe_threshold(threshold: float, below_count: int, detection_count: int) -> str:
    return (
        f"Score threshold {threshold:.3g}: {below_count:,} of {detection_count:,} detections "
        "are below it."
    )


def write_table(path: Path, rows: Table) -> None:
    write_atomically(path, format_table(rows))


def format_table(rows: Table) -> bytes:
    def format_cell(cell: object) -> object:
        """Escapes text that a spreadsheet would evaluate as a formula."""
        if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")):
            return f"'{cell}"
        return f"{cell:.12g}" if isinstance(cell, float) else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([map(format_cell, row) for row in rows])
    return text.getvalue().encode(errors="replace")
