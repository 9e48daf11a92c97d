"""Caches the times of a video's frames, so that a later pass decodes only the images it loads."""

import functools
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mvbev.errors import InputError
from mvbev.readers.cache_file import CacheFile, fingerprint_files
from mvbev.readers.images import Frame, Image, Size
from mvbev.readers.video import VideoFile

FRAMES_PER_RECORD = 100
MIN_SEEK_S = 10
SEEK_SPEED_RATIO = 200  # of demuxing to decoding: a seek demuxes the file from its start


def read_cached_frames(video: VideoFile, directory: Path, start_s: float) -> Iterator[Frame]:
    """Like `video.read_frames`. The end and any damage are always decoded, and so reported."""
    cache = CacheFile(directory, ("frame times", fingerprint_files([video.path]), video.fps))
    loader, keyframe = _ImageLoader(video), video.find_keyframe(start_s)
    first_number, last_time = keyframe.number if keyframe else 0, None
    for index in itertools.count(first_number // FRAMES_PER_RECORD):
        if not (record := cache.load_record(index)):
            break
        for number, last_time in enumerate(record["times"].tolist(), index * FRAMES_PER_RECORD):
            yield Frame(number, last_time, functools.partial(loader.load_image, number, last_time))
        first_number = number + 1
    times: list[float] = []
    for frame in video.read_frames(video.find_keyframe(last_time) if last_time else keyframe):
        if frame.number < first_number:
            continue
        index, position = divmod(frame.number, FRAMES_PER_RECORD)
        is_consecutive = frame.number == first_number and position == len(times)
        times = [*times, frame.time] if is_consecutive else []
        if len(times) == FRAMES_PER_RECORD:
            if not cache.load_record(index):
                cache.append_record(index, {"times": np.array(times)})
            times = []
        first_number = frame.number + 1
        yield frame


class _ImageLoader:
    """Decodes forward to the requested frame, or seeks if that is faster."""

    def __init__(self, video: VideoFile) -> None:
        self._video = video
        self._frames: Iterator[Frame] = iter(())
        self._frame: Frame | None = None

    def load_image(self, number: int, time: float, size: Size) -> Image:
        frame = self._frame
        if not frame or number < frame.number:
            frame, self._frames = None, self._video.read_frames(self._video.find_keyframe(time))
        elif time - frame.time > max(MIN_SEEK_S, time / SEEK_SPEED_RATIO):
            keyframe = self._video.find_keyframe(time)
            if keyframe and keyframe.number > frame.number:
                self._frames = self._video.read_frames(keyframe)
        if not frame or frame.number != number:
            self._frame = frame = next((x for x in self._frames if x.number >= number), None)
        if not frame or frame.number != number:
            raise InputError(f"{self._video.path} changed while it was read. Run again.")
        return frame.load_image(size)
