"""Tracks that are too large for memory: their columns are memory-mapped temporary files."""

import contextlib
import dataclasses
import mmap
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from mvbev.records import Tracks

CHUNK_ROW_COUNT = 50_000
MAX_SAMPLE_COUNT = 200_000

_mappings = weakref.WeakSet[mmap.mmap]()


def store_tracks(chunks: Iterable[Tracks], directory: Path | None = None) -> Tracks:
    """Like `Tracks.concatenate`, in constant memory. A large result is read-only."""
    buffer: list[Tracks] = []
    with contextlib.ExitStack() as stack:
        files: list[BinaryIO] = []
        for chunk in chunks:
            buffer.append(chunk)
            if sum(len(x.ids) for x in buffer) > CHUNK_ROW_COUNT:
                chunk = Tracks.concatenate(buffer)
                files = files or [
                    stack.enter_context(tempfile.TemporaryFile(dir=directory))
                    for _ in _list_arrays(chunk)
                ]
                _append_rows(files, chunk)
                template = chunk.where(np.zeros(1, int))  # a copy of one row, for the dtypes
                buffer = [template.where(slice(0))]
        rest = Tracks.concatenate(buffer) if buffer else Tracks.from_frames({})
        if not files:
            return rest
        _append_rows(files, rest)
        frames, ids, places, *columns = map(_map_array, files, _list_arrays(template))
    named_columns = dict(zip(template.columns, columns, strict=True))
    return Tracks(frames, ids, places, rest.listed_frames, named_columns)


def iterate_chunks(tracks: Tracks) -> Iterator[Tracks]:
    """Yields at least one chunk, of whole frames and with its part of `listed_frames`."""
    start, listed_frames = 0, tracks.listed_frames
    while len(tracks.ids) - start > 2 * CHUNK_ROW_COUNT:
        last_frame = tracks.frames[start + CHUNK_ROW_COUNT - 1]
        stop = start + CHUNK_ROW_COUNT
        stop += int(tracks.frames[stop : stop + CHUNK_ROW_COUNT].searchsorted(last_frame, "right"))
        chunk_frames = None
        if listed_frames is not None:
            count = listed_frames.searchsorted(last_frame, "right")
            chunk_frames, listed_frames = listed_frames[:count], listed_frames[count:]
        yield dataclasses.replace(tracks.where(slice(start, stop)), listed_frames=chunk_frames)
        release_pages()
        start = stop
    yield dataclasses.replace(tracks.where(slice(start, None)), listed_frames=listed_frames)


def sort_by_frame(tracks: Tracks) -> Tracks:
    """The sort is stable. If it is needed, it takes memory in proportion to the rows."""
    if tracks.listed_frames is not None:
        tracks = dataclasses.replace(tracks, listed_frames=np.unique(tracks.listed_frames))
    starts = range(0, len(tracks.ids), CHUNK_ROW_COUNT)
    for start in starts:
        release_pages()
        if (np.diff(tracks.frames[start : start + CHUNK_ROW_COUNT + 1]) < 0).any():
            break
    else:
        return tracks
    order = np.argsort(tracks.frames, kind="stable")
    unlisted = dataclasses.replace(tracks, listed_frames=None)
    result = store_tracks(unlisted.where(order[x : x + CHUNK_ROW_COUNT]) for x in starts)
    return dataclasses.replace(result, listed_frames=tracks.listed_frames)


def sample_column(tracks: Tracks, name: str) -> np.ndarray:
    """Returns evenly spaced values, or all of a few, and each chunk's extremes."""
    stride, samples = len(tracks.ids) // MAX_SAMPLE_COUNT + 1, []
    for chunk in iterate_chunks(tracks):
        samples.append(chunk.columns[name][::stride].copy())
        if stride > 1:
            distinct = np.unique(chunk.columns[name])
            samples.append(np.r_[distinct[:3], distinct[-2:]])  # the last may be NaN
    return np.concatenate(samples)


def list_distinct(tracks: Tracks, get_values: Callable[[Tracks], np.ndarray]) -> np.ndarray:
    return np.unique(np.concatenate([np.unique(get_values(x)) for x in iterate_chunks(tracks)]))


def count_rows(tracks: Tracks, get_mask: Callable[[Tracks], np.ndarray]) -> int:
    return sum(int(get_mask(chunk).sum()) for chunk in iterate_chunks(tracks))


def release_pages() -> None:
    """Removes the rows that have been read from the process's resident memory."""
    for mapping in _mappings:
        mapping.madvise(mmap.MADV_DONTNEED)


def _list_arrays(tracks: Tracks) -> list[np.ndarray]:
    return [tracks.frames, tracks.ids, tracks.places, *tracks.columns.values()]


def _append_rows(files: list[BinaryIO], tracks: Tracks) -> None:
    for file, values in zip(files, _list_arrays(tracks), strict=True):
        file.write(values.tobytes())
        file.flush()


def _map_array(file: BinaryIO, template: np.ndarray) -> np.ndarray:
    _mappings.add(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return np.frombuffer(mapping, template.dtype).reshape(-1, *template.shape[1:])
