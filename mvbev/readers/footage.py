"""One camera's recording: a video, a directory of frames, several such parts, or a stream."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.readers.cache_file import fingerprint_files
from mvbev.readers.frame_cache import read_cached_frames
from mvbev.readers.image_directory import ImageDirectory
from mvbev.readers.images import Frame, Size
from mvbev.readers.stream import Stream, redact_url
from mvbev.readers.video import VideoFile

Part = VideoFile | ImageDirectory | Stream


@dataclasses.dataclass(frozen=True)
class VideoSource:
    parts: tuple[Part, ...]
    size: Size  # of the image that pixel coordinates refer to
    cache_directory: Path | None = None  # for frame times, so that decoding can be lazy

    @classmethod
    def open(
        cls,
        paths: Sequence[Path | str],
        fps: float | None,
        fps_setting: str,
        are_stills: bool = False,
    ) -> "VideoSource":
        """`fps` is a directory's frame rate, and overrides a video's.

        `fps_setting` names it in errors. `are_stills` marks directories of unrelated images.
        A `str` is the URL of a stream, or a local camera.
        """
        parts: list[Part] = []
        for path in paths:
            if isinstance(path, str):
                if len(paths) > 1:
                    raise InputError(f"{redact_url(path)} must be its camera's only source.")
                return cls((stream := Stream.open(path, fps),), stream.size)
            if not path.exists():
                raise InputError(f"{path}: no such video or directory. Check the path.")
            if not path.is_dir():
                parts.append(VideoFile.open(path, fps, fps_setting))
            elif fps:
                parts.append(ImageDirectory.open(path, fps, are_stills))
            else:
                raise InputError(
                    f"{path} is a directory, so it has no frame rate. Set {fps_setting}."
                )
            if parts[-1].size != parts[0].size:
                raise InputError(f"{path} and {paths[0]} differ in size. List one camera's files.")
        return cls(tuple(parts), parts[0].size)

    @property
    def is_stream(self) -> bool:
        return isinstance(self.parts[0], Stream)

    @property
    def fps(self) -> float:
        return self.parts[0].fps

    @property
    def duration_s(self) -> float:
        return sum(part.duration_s for part in self.parts)

    def get_cache_key(self) -> object:
        """Returns all that the frames' numbers, times and images depend on."""
        return self.size, [
            (x.fps, fingerprint_files(x.index.files if isinstance(x, ImageDirectory) else [x.path]))
            for x in self.parts
            if not isinstance(x, Stream)
        ]

    def get_frame_numbers(self) -> dict[str, int] | None:
        """Returns each image's frame number by file stem, if this is one image directory."""
        if len(self.parts) > 1 or not isinstance(part := self.parts[0], ImageDirectory):
            return None
        return {x.stem: int(n) for x, n in zip(part.index.files, part.index.numbers, strict=True)}

    def has_constant_rate(self) -> bool:
        """Whether frame n is at n / fps, with no frame missing."""
        return all(part.fps == self.fps and part.has_constant_rate() for part in self.parts)

    def iterate_frames(self, skip_s: float = 0) -> Iterator[Frame]:
        """May omit frames before `skip_s`.

        Raises `InputError` after the last usable frame if the last part ends early.
        """
        first_number, start_s = 0, 0.0
        for index, part in enumerate(self.parts, 1):
            frame_count, duration_s = 0, 0.0
            try:
                for number, time, image in self._read_part(part, skip_s - start_s):
                    yield Frame(first_number + number, start_s + time, image)
                    frame_count, duration_s = number + 1, time + 1 / part.fps
            except InputError as error:
                if index == len(self.parts) or part.duration_s < duration_s:
                    raise
                report_diagnostic(
                    "skipped",
                    part.path,
                    f"{error} The next part is read from {start_s + part.duration_s:.1f} s.",
                )
                frame_count += round((part.duration_s - duration_s) * part.fps)
                duration_s = part.duration_s
            first_number, start_s = first_number + frame_count, start_s + duration_s

    def read_frame_at(self, time_s: float) -> Frame:
        """Returns the frame that a player shows at `time_s`, or the nearest one."""
        time_s, frames = min(time_s, self.duration_s or time_s), list[Frame]()
        with contextlib.suppress(InputError):  # a truncated recording gives its last frame
            for frame in self.iterate_frames(time_s):
                if frames and frame.time > time_s + 1e-6:
                    break
                frames = [frame]
        return frames[0]

    def _read_part(self, part: Part, skip_s: float) -> Iterator[Frame]:
        if not isinstance(part, VideoFile):
            return part.read_frames()
        if self.cache_directory:
            return read_cached_frames(part, self.cache_directory, skip_s)
        return part.read_frames(part.find_keyframe(skip_s))
