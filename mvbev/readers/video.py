"""Decodes a video file to frames in display orientation, with increasing timestamps."""

import contextlib
import dataclasses
import functools
import heapq
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from jaxtyping import Float

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.readers.images import (
    MAX_MISSING_END_S,
    Frame,
    Image,
    Size,
    have_same_aspect_ratio,
    report_skipped_frames,
    validate_size,
)

# Playlists and file name patterns make FFmpeg read other files than the one given.
NON_VIDEO_FORMATS = {"concat", "dash", "hls", "imf", "image2", "rtsp", "sdp", "tty", "vobsub"}
MAX_BLOCK_OVERHEAD_BYTES = 128  # between two packets of a Matroska file
RATE_SAMPLE_COUNT = 120  # packets whose timestamps check the rate tag
MAX_DECODER_DELAY = 40  # frames between a packet and its output, with threads and reordering
MAX_REORDERED_FRAMES = 16
DTS_FORMATS = ("asf", "avi")  # these store no PTS
TS_PACKET_SIZES = (188, 192, 204)
MAX_GAP_S = 24 * 3600  # a longer jump of the timestamps is a discontinuity
STREAMED_AVI_FRAME_COUNT = 2**30  # FFmpeg's placeholder where it cannot update the header

TimedFrame = tuple[float, int, av.VideoFrame]  # seconds or NaN, frames lost before it, the frame


class Keyframe(NamedTuple):
    """A point from which decoding gives the same frames, numbers and times as from the start."""

    packet_index: int
    number: int
    timestamp: float


@dataclasses.dataclass(frozen=True)
class VideoFile:
    path: Path
    size: Size  # after the pixel aspect ratio and the display matrix
    stored_size: Size  # after the display matrix alone, as OpenCV reads it
    fps: float
    duration_s: float  # according to the header, or 0
    time_scale: float  # true seconds per second of the timestamps
    orientation: tuple[bool, int, int]  # whether to transpose, then the row and column steps
    first_timestamp: float | None

    @classmethod
    def open(cls, path: Path, fps: float | None, fps_setting: str) -> "VideoFile":
        """`fps` overrides the file's frame rate. `fps_setting` is its name in error messages."""
        try:
            with _open_stream(path) as (container, stream):
                validate_size(path, (stream.codec_context.width, stream.codec_context.height))
                timestamp, _, first_frame = next(_Decoder(container, stream, 1).decode_frames())
                tagged_fps, orientation = _read_frame_rate(path), _read_orientation(first_frame)
                width = round(first_frame.width * (stream.sample_aspect_ratio or 1))
                end_s = _get_header_end_s(container, stream)
                assumed_fps = float(stream.guessed_rate or 25)  # of FFmpeg's generated timestamps
        except (av.FFmpegError, StopIteration) as error:
            raise InputError(f"{path} {_describe_open_error(path, error)}") from None
        if not (fps := fps or tagged_fps):
            raise InputError(f"{path} has no frame rate or timestamps. Set {fps_setting}.")
        validate_size(path, (width, first_frame.height))
        time_scale = (tagged_fps or assumed_fps) / fps
        if tagged_fps and not math.isclose(time_scale, 1, rel_tol=1e-4):
            report_diagnostic(
                "repaired",
                path,
                f"it is tagged {tagged_fps:.4g} fps, and is read at the given {fps:g} fps.",
            )
        if width != first_frame.width:
            report_diagnostic(
                "repaired",
                path,
                f"its {first_frame.width} x {first_frame.height} pixels are not square. It is "
                f"read at its display size of {width} x {first_frame.height}, unless a camera's K "
                "is for the stored size.",
            )
        size, stored_size = (
            (first_frame.height, side) if orientation[0] else (side, first_frame.height)
            for side in (width, first_frame.width)
        )
        first_timestamp = None if math.isnan(timestamp) else timestamp
        duration_s = max(end_s - (first_frame.time or 0), 0) * time_scale
        return cls(
            path, size, stored_size, fps, duration_s, time_scale, orientation, first_timestamp
        )

    def find_keyframe(self, time: float) -> Keyframe | None:
        """Returns the last keyframe up to `time` and before any irregular timestamp, if any.

        It decodes nothing. A container's index cannot replace this scan: it has no frame numbers.
        """
        if time <= 0 or self.first_timestamp is None:
            return None
        interval = 1 / (self.fps * self.time_scale)
        keyframe, number, previous = None, 0, self.first_timestamp - interval
        reordered: list[tuple[float, int, bool]] = []  # a heap, to sort packets for display
        with contextlib.suppress(av.FFmpegError), _open_stream(self.path) as (container, stream):
            # A long gap may be lost packets, and a short one the two fields of an interlaced frame.
            is_indexed = "mp4" in container.format.name and stream.codec_context.field_order <= 1
            min_gap, max_gap = (
                (1e-4, MAX_GAP_S) if is_indexed else (0.55 * interval, 1.5 * interval)
            )
            for index, packet in enumerate(x for x in container.demux(stream) if x.size):
                if packet.pts is None or container.format.name in DTS_FORMATS:
                    break
                timestamp = packet.pts * float(stream.time_base or 0)
                if index < MAX_DECODER_DELAY and timestamp < self.first_timestamp:
                    continue
                heapq.heappush(reordered, (timestamp, index, packet.is_keyframe))
                if len(reordered) <= MAX_REORDERED_FRAMES:
                    continue
                timestamp, index, is_keyframe = heapq.heappop(reordered)
                is_late = (timestamp - self.first_timestamp) * self.time_scale > time
                if is_late or not min_gap < timestamp - previous < max_gap:
                    break
                keyframe = Keyframe(index, number, timestamp) if is_keyframe else keyframe
                number, previous = number + 1, timestamp
        return keyframe if keyframe and keyframe.number else None

    def read_frames(self, keyframe: Keyframe | None = None) -> Iterator[Frame]:
        """Raises `InputError` after the last usable frame if the file ends early."""
        reformatters = VideoReformatter(), VideoReformatter()
        skipped_numbers: list[int] = []
        number, time, first_shape = keyframe.number - 1 if keyframe else -1, -1 / self.fps, None
        with _open_stream(self.path) as (container, stream):
            decoder = _Decoder(container, stream, self.fps * self.time_scale, keyframe)
            try:
                for time, lost_count, frame in self._assign_times(
                    decoder.decode_frames(), keyframe
                ):
                    skipped_numbers += range(number + 1, number + 1 + lost_count)
                    number += 1 + lost_count
                    pixel_aspect_ratio = stream.codec_context.sample_aspect_ratio or 1
                    shape = round(frame.width * pixel_aspect_ratio), frame.height
                    first_shape = first_shape or shape
                    if not have_same_aspect_ratio(shape, first_shape):
                        raise InputError(
                            f"{self.path} changes aspect ratio at {time:.1f} s (frame {number}), "
                            f"from {first_shape[0]} x {first_shape[1]} to {shape[0]} x {shape[1]}. "
                            "Split it there, and set a scale or calibration for each part."
                        )
                    load = functools.partial(convert_frame, reformatters, self.orientation, frame)
                    yield Frame(number, time, load)
            finally:
                report_skipped_frames(self.path, skipped_numbers, "corrupt data")
            if not decoder.is_complete():
                header = (
                    f", and its header states {self.duration_s:.1f} s" if self.duration_s else ""
                )
                raise InputError(
                    f"{self.path} is truncated after {number + 1} frames, at "
                    f"{time + 1 / self.fps:.1f} s{header}. Copy it again, or trim it there."
                )
            if decoder.ends_inside_packet():
                report_diagnostic(
                    "note",
                    self.path,
                    f"it ends inside a packet, at {time + 1 / self.fps:.1f} s, and states no total "
                    "duration. If the recording was longer, copy it again.",
                )

    def has_constant_rate(self) -> bool:
        """Whether frame n is at n / fps. Reads every packet, and decodes none."""
        try:
            timestamps = _read_timestamps(self.path, None)
        except av.FFmpegError:
            return False
        errors = (timestamps - timestamps[:1]) * self.time_scale - np.arange(
            len(timestamps)
        ) / self.fps
        return bool((np.abs(errors) < 0.0011 * self.time_scale).all())  # Matroska rounds to 1 ms

    def _assign_times(
        self, frames: Iterator[TimedFrame], keyframe: Keyframe | None
    ) -> Iterator[TimedFrame]:
        """Replaces the file's timestamps by increasing times from 0."""
        interval_s, time, previous_s, offset = 1 / self.fps, -1 / self.fps, math.nan, 0.0
        if keyframe and self.first_timestamp is not None:
            offset = -self.first_timestamp * self.time_scale
            previous_s = keyframe.timestamp * self.time_scale - interval_s
        scaled = ((timestamp * self.time_scale, count, x) for timestamp, count, x in frames)
        padded: Iterator[tuple] = itertools.chain(scaled, [(math.nan,)])
        for (timestamp, lost_count, frame), (next_timestamp, *_) in itertools.pairwise(padded):
            # An outlier is out of order between two neighbours that are in order.
            if previous_s < next_timestamp and not previous_s < timestamp <= next_timestamp:
                timestamp = previous_s + min(interval_s, (next_timestamp - previous_s) / 2)
            jump, expected_time = timestamp - previous_s, time + (1 + lost_count) * interval_s
            if jump < 0 or jump > MAX_GAP_S:
                report_diagnostic(
                    "repaired",
                    self.path,
                    f"its timestamps jump by {jump:.1f} s at {expected_time:.1f} s. Later frames "
                    "are assumed to follow without a gap.",
                )
            if not 0 <= jump <= MAX_GAP_S:  # also the first frame, and those with no timestamp
                time, offset = expected_time, expected_time - timestamp
            else:
                time = (
                    timestamp + offset
                    if timestamp + offset > time + 1e-6
                    else time + interval_s / 2
                )
            previous_s = timestamp
            yield time, lost_count, frame


class _Decoder:
    """Decodes past corrupt packets, and counts the lost frames."""

    def __init__(
        self,
        container: av.container.InputContainer,
        stream: av.VideoStream,
        tagged_fps: float,
        keyframe: Keyframe | None = None,
    ) -> None:
        self._keyframe = keyframe  # at which to start
        self._container, self._stream, self._fps = container, stream, tagged_fps
        self._pending_timestamps: list[float] = []  # a heap, of packets not yet decoded
        self._frames_since_error = math.inf
        self._packet_count = self._trailing_error_count = 0
        self._video_end_s = self._container_end_s = 0.0
        self._has_read_error = self._is_last_packet_corrupt = False
        self._allows_discontinuities = container.format.flags & av.format.Flags.ts_discont.value
        self._uses_dts = container.format.name in DTS_FORMATS

    def decode_frames(self) -> Iterator[TimedFrame]:
        self._stream.codec_context.thread_type = "AUTO"
        previous_timestamp = math.nan
        max_reordering_s = (
            MAX_DECODER_DELAY / self._fps if self._allows_discontinuities else math.inf
        )
        for packet in self._read_packets():
            try:
                frames = self._stream.decode(packet)
            except av.FFmpegError:
                self._frames_since_error = 0
                self._trailing_error_count += 1
                continue
            for frame in frames:
                timestamp = self._to_seconds(frame.dts if self._uses_dts else frame.pts)
                if self._keyframe and timestamp < self._keyframe.timestamp:
                    continue  # of an open group of pictures, so it lacks a reference frame
                self._keyframe = None
                if frame.is_corrupt or frame.decode_error_flags:
                    self._frames_since_error = 0
                is_recovering = (
                    self._frames_since_error <= MAX_DECODER_DELAY and not frame.key_frame
                )
                if is_recovering and 0 < previous_timestamp - timestamp < max_reordering_s:
                    continue  # out of order, so it has been counted as lost
                yield timestamp, self._count_lost_frames(previous_timestamp, timestamp), frame
                previous_timestamp, self._trailing_error_count = timestamp, 0
                self._frames_since_error += 1

    def is_complete(self) -> bool:
        """After the last frame: whether the video reached the end that its header states."""
        container, stream = self._container, self._stream
        if self._has_read_error or self._trailing_error_count > MAX_MISSING_END_S * self._fps:
            return False
        # An MPEG stream, which allows discontinuities, has no such header.
        if self._allows_discontinuities or 0 < stream.frames <= self._packet_count:
            return True
        # With no frame count, the stated duration is that of the longest stream, maybe audio.
        end_s = self._video_end_s if stream.frames else self._container_end_s
        return end_s >= _get_header_end_s(container, stream) - MAX_MISSING_END_S - 1 / self._fps

    def ends_inside_packet(self) -> bool:
        """After the last frame: the only sign that MPEG-TS or fragmented MP4 is truncated."""
        if self._container.format.name == "mpegts":
            return all((self._container.size or 0) % size for size in TS_PACKET_SIZES)
        return self._is_last_packet_corrupt

    def _read_packets(self) -> Iterator[av.Packet | None]:
        position, is_matroska = math.inf, "matroska" in self._container.format.name
        try:
            for packet in self._container.demux():
                if not packet.size:
                    continue
                self._is_last_packet_corrupt = packet.is_corrupt
                if is_matroska and packet.pos:  # its demuxer skips corrupt data with no error
                    if packet.pos - position > MAX_BLOCK_OVERHEAD_BYTES:
                        self._frames_since_error = 0
                    position = packet.pos + packet.size
                start = packet.dts if packet.pts is None else packet.pts
                end_s = ((start or 0) + (packet.duration or 0)) * float(packet.time_base or 0)
                self._container_end_s = max(self._container_end_s, end_s)
                if packet.stream_index == self._stream.index:
                    self._video_end_s = max(self._video_end_s, end_s)
                    self._packet_count += 1
                    if self._keyframe and self._packet_count <= self._keyframe.packet_index:
                        continue
                    timestamp = self._to_seconds(packet.dts if self._uses_dts else packet.pts)
                    if not (math.isnan(timestamp) or packet.is_discard):
                        heapq.heappush(self._pending_timestamps, timestamp)
                    if packet.is_corrupt:
                        self._frames_since_error = 0
                    yield packet
        except av.FFmpegError:
            self._has_read_error = True
        yield None  # flushes the decoder

    def _to_seconds(self, timestamp: int | None) -> float:
        return math.nan if timestamp is None else timestamp * float(self._stream.time_base or 0)

    def _count_lost_frames(self, previous_timestamp: float, timestamp: float) -> int:
        """A gap in the timestamps skips frame numbers only if the file had frames there."""
        undecoded_count = 0
        while self._pending_timestamps and not self._pending_timestamps[0] > timestamp + 1e-6:
            undecoded_count += heapq.heappop(self._pending_timestamps) < timestamp - 1e-6
        if not 0 < timestamp - previous_timestamp < MAX_GAP_S:
            return 0
        gap_count = max(round((timestamp - previous_timestamp) * self._fps) - 1, 0)
        if self._frames_since_error > MAX_DECODER_DELAY:
            return min(undecoded_count, gap_count)  # an interlaced frame has two packets
        # With no index, the demuxer also loses packets, so the gap gives the count.
        has_index = "mp4" in self._container.format.name
        is_variable = self._stream.average_rate != self._stream.base_rate
        return undecoded_count if has_index and is_variable else gap_count


def convert_frame(
    reformatters: tuple[VideoReformatter, VideoReformatter],
    orientation: tuple[bool, int, int],
    frame: av.VideoFrame,
    size: Size,
) -> Image:
    """Scales, then converts to RGB: the faster order. `reformatters` cache FFmpeg's contexts."""
    is_transposed, row_step, column_step = orientation
    width, height = size[::-1] if is_transposed else size
    scaled = reformatters[0].reformat(frame, width, height, interpolation="AREA")
    image = reformatters[1].reformat(scaled, format="rgb24").to_ndarray()
    image = image.swapaxes(0, 1) if is_transposed else image
    return np.ascontiguousarray(image[::row_step, ::column_step], np.uint8)


@contextlib.contextmanager
def _open_stream(path: Path) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    options = {
        "protocol_whitelist": "file",
        "format_whitelist": ",".join(av.formats_available - NON_VIDEO_FORMATS),
    }
    if path.suffix.lower() == ".avi":  # follow the index, or corrupt chunks shift all later times
        options["fflags"] = "+sortdts"
    with av.open(f"file:{path.resolve()}", options=options) as container:
        cover_art = av.stream.Disposition.attached_pic
        streams = [x for x in container.streams.video if not x.disposition & cover_art]
        if not streams or not streams[0].codec_context:
            raise InputError(f"{path} is not a video: it has no video stream that can be decoded.")
        yield container, streams[0]


def _describe_open_error(path: Path, error: Exception) -> str:
    with path.open("rb") as file:
        signature = file.read(12)
    if not signature:
        return "is empty. Copy it again."
    if isinstance(error, av.ArgumentError):
        return "is not a video, but a playlist, an image or text. Pass the video files."
    if isinstance(error, StopIteration):
        return "has no frame that can be decoded. Copy it again, or convert it to MP4."
    if signature[4:8] in (b"ftyp", b"mdat", b"wide"):
        return (
            "has no index: the recording was not finished, or the copy is incomplete. Copy it "
            "again, or restore the index with a tool such as untrunc."
        )
    return "is not a video that can be read. Convert it to MP4."


def _get_header_end_s(container: av.container.InputContainer, stream: av.VideoStream) -> float:
    """Returns the end as a timestamp in seconds, or 0 if the header states no duration."""
    duration = stream.duration
    if container.format.name == "avi" and 0 < stream.frames < STREAMED_AVI_FRAME_COUNT:
        duration = stream.frames  # FFmpeg scales `duration` to the size of a truncated file
    if duration and "matroska" not in container.format.name:  # whose durations are end times
        return float(((stream.start_time or 0) + duration) * (stream.time_base or 0))
    match = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", ""))
    matroska_s = np.array(match.groups(), float) @ [3600, 60, 1] if match else math.inf
    return min(float(matroska_s), (container.duration or 0) / av.time_base)


def _read_timestamps(path: Path, max_count: int | None) -> Float[np.ndarray, "packets"]:
    """Returns sorted timestamps in seconds."""
    with _open_stream(path) as (container, stream):
        packets = itertools.islice(container.demux(stream), max_count)
        timestamps = [x.pts for x in packets if x.pts is not None and not x.is_discard]
        return np.sort(timestamps) * float(stream.time_base or 0)


def _read_frame_rate(path: Path) -> float | None:
    """Returns the rate tag, unless the timestamps contradict it, as in variable-rate files."""
    with _open_stream(path) as (container, stream):
        is_raw = container.format.flags & av.format.Flags.no_timestamps.value
        if is_raw or container.format.name.endswith(("_pipe", "mpjpeg")):  # FFmpeg assumes 25 fps
            return float(stream.codec_context.framerate or 0) or None
        tagged_fps = float(stream.guessed_rate or 0)
    intervals = np.diff(np.unique(_read_timestamps(path, RATE_SAMPLE_COUNT)))
    if len(intervals) and not 0.4 < tagged_fps * (interval_s := float(np.median(intervals))) < 2.5:
        return 1 / interval_s
    return tagged_fps or None


def _read_orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = memoryview(bytes(matrix)).cast("i")[:5] if matrix else (1, 0, 0, 0, 1)
    is_transposed = abs(b) > abs(a)
    y_scale, x_scale = (b, c) if is_transposed else (d, a)
    return is_transposed, -1 if y_scale < 0 else 1, -1 if x_scale < 0 else 1
