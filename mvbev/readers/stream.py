"""A network stream or a local camera, whose frames have times on this machine's clock."""

import contextlib
import dataclasses
import functools
import math
import os
import re
import time
import urllib.parse
from collections.abc import Generator, Iterator

import av
from av.video.reformatter import VideoReformatter

from mvbev.errors import InputError
from mvbev.readers.images import Frame, Size, have_same_aspect_ratio, validate_size
from mvbev.readers.video import NON_VIDEO_FORMATS, convert_frame

NETWORK_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps")
DEVICE_SCHEMES = ("avfoundation", "dshow")  # FFmpeg's camera inputs on macOS and Windows
NETWORK_OPTIONS = {
    "protocol_whitelist": ",".join([*NETWORK_SCHEMES, "tcp", "tls", "rtp", "udp"]),
    # No playlists: they name other addresses.
    "format_whitelist": ",".join(av.formats_available - NON_VIDEO_FORMATS | {"rtsp"}),
    "rtsp_transport": "tcp",  # UDP loses packets, which corrupts the following frames
    "analyzeduration": "1000000",  # microseconds
}
# A scene from someone else must not be able to send them any other variable.
VARIABLE_PREFIX = "MVBEV_"
# From the scheme to the last @, and from a query or a password parameter to the end.
SECRET_PATTERNS = (r"(?<=://).*(?=@)", r"(?i)(?:\?|pass\w*=|pwd=).+")
TIMEOUT_S = 5
MAX_BACKLOG_S = 1  # beyond it, packets are dropped up to a keyframe
MAX_CLOCK_DRIFT = 1e-3  # of a camera's clock, relative to this machine's
DEFAULT_FPS = 25


class StreamError(InputError):
    """The stream cannot be read now. It may return."""


@dataclasses.dataclass(frozen=True)
class Stream:
    path: str  # the URL without its secrets
    size: Size
    stored_size: Size
    fps: float
    url: str = dataclasses.field(repr=False)
    snapshot: Frame = dataclasses.field(repr=False, compare=False)
    duration_s: float = 0

    @classmethod
    def open(cls, url: str, fps: float | None = None) -> "Stream":
        """Connects once, for the image size and a snapshot. `fps` overrides the stated rate."""
        with _connect(url) as (container, stream):
            if container.duration and container.format.name not in ("rtsp", "flv"):
                raise InputError(
                    f"{redact_url(url)} is a recording, not a live stream. Download it, and give "
                    "the file's path."
                )
            validate_size(
                redact_url(url), (stream.codec_context.width, stream.codec_context.height)
            )
            if not (frame := next(container.decode(stream), None)):
                raise StreamError(f"{redact_url(url)}: the stream has no frame.")
            size = round(frame.width * (stream.sample_aspect_ratio or 1)), frame.height
            stated_fps = float(stream.guessed_rate or 0)
        fps = fps or (stated_fps if 0 < stated_fps <= 240 else DEFAULT_FPS)
        snapshot = _make_frame(0, frame, (VideoReformatter(), VideoReformatter()))
        return cls(redact_url(url), size, (frame.width, frame.height), fps, url, snapshot)

    def read_frames(self) -> Iterator[Frame]:
        yield self.snapshot

    def has_constant_rate(self) -> bool:
        return False

    def receive_frames(self) -> Generator[Frame]:
        """Yields frames with `time.monotonic()` times, until it raises `StreamError`."""
        reformatters = VideoReformatter(), VideoReformatter()
        with _connect(self.url) as (container, stream):
            # Frame threads would delay each frame by one per thread.
            stream.codec_context.thread_type = "SLICE"
            clock = StreamClock()
            has_timestamps = not container.format.name.endswith(("mpjpeg", "mjpeg", "_pipe"))
            for packet in container.demux(stream):
                if has_timestamps and packet.pts is not None:
                    timestamp = float(packet.pts * packet.time_base)
                    if not clock.accept_packet(timestamp, time.monotonic(), packet.is_keyframe):
                        continue
                try:
                    frames = stream.decode(packet)
                except av.InvalidDataError:
                    continue
                for frame in frames:
                    if not have_same_aspect_ratio((frame.width, frame.height), self.stored_size):
                        raise StreamError(
                            f"{self.path}: its size changed to {frame.width} x {frame.height}, "
                            "which does not fit its calibration."
                        )
                    frame_time = math.inf if frame.time is None else frame.time + clock.offset_s
                    yield _make_frame(min(frame_time, time.monotonic()), frame, reformatters)
        raise StreamError(f"{self.path}: the stream ended.")


class StreamClock:
    """Maps timestamps to arrival times by the smallest delay so far, which removes jitter."""

    def __init__(self) -> None:
        self.offset_s, self._previous_arrival_s = math.inf, 0.0
        self._backlog_s = 0.0  # at the last keyframe while packets are dropped, else 0

    def accept_packet(self, timestamp: float, arrival_s: float, is_keyframe: bool) -> bool:
        """Returns False for a packet that the decoder must skip in order to catch up."""
        drift_s = MAX_CLOCK_DRIFT * (arrival_s - self._previous_arrival_s)
        self.offset_s = min(self.offset_s + drift_s, arrival_s - timestamp)
        self._previous_arrival_s, backlog_s = arrival_s, arrival_s - timestamp - self.offset_s
        if not self._backlog_s:
            self._backlog_s = backlog_s if backlog_s > MAX_BACKLOG_S else 0
        elif is_keyframe and backlog_s <= MAX_BACKLOG_S:
            self._backlog_s = 0
        elif is_keyframe and backlog_s > self._backlog_s - 0.01:
            # Dropping did not help, so the camera's clock has jumped, or the delay is lasting.
            self.offset_s, self._backlog_s = arrival_s - timestamp, 0
        elif is_keyframe:
            self._backlog_s = backlog_s
        return not self._backlog_s


def redact_url(url: str) -> str:
    """Masks the user, the password and the query."""
    spans = [match.span() for x in SECRET_PATTERNS if (match := re.search(x, url))]
    masked = ("\0" if any(a <= i < b for a, b in spans) else x for i, x in enumerate(url))
    return re.sub("\0+", "***", "".join(masked))


def _expand_variables(url: str) -> str:
    def get_value(match: re.Match) -> str:
        if not match[1].startswith(VARIABLE_PREFIX) or match[1] not in os.environ:
            raise InputError(
                f"{redact_url(url)} uses the environment variable {match[1]}. It must be set, and "
                f"its name must start with {VARIABLE_PREFIX}."
            )
        is_secret = "@" in url[match.end() :] or "?" in url[: match.start()]
        return urllib.parse.quote(os.environ[match[1]], "") if is_secret else os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", get_value, url)


@contextlib.contextmanager
def _connect(url: str) -> Iterator[tuple[av.container.InputContainer, av.VideoStream]]:
    scheme, separator, device = url.partition("://")
    if scheme in NETWORK_SCHEMES:
        address, input_format, options = _expand_variables(url), None, NETWORK_OPTIONS
    elif (input_format := scheme if separator else "v4l2") in ("v4l2", *DEVICE_SCHEMES):
        address, options = device or url, {}
        if input_format not in av.formats_available:
            raise InputError(f"{url}: this system has no {input_format} cameras.")
    else:
        raise InputError(
            f"{redact_url(url)}: a stream must start with {'://, '.join(NETWORK_SCHEMES)}://, or "
            "be a local camera such as /dev/video0."
        )
    try:
        with av.open(address, format=input_format, options=options, timeout=TIMEOUT_S) as container:
            if not container.streams.video or not container.streams.video[0].codec_context:
                raise StreamError(f"{redact_url(url)} has no video that can be decoded.")
            yield container, container.streams.video[0]
        return
    except av.FFmpegError as error:  # its own message has the URL
        cause = {
            av.ExitError: f"no data for {TIMEOUT_S} s",
            av.ArgumentError: "not a video stream, or a playlist such as HLS",
        }.get(type(error), error.strerror)
    raise StreamError(f"{redact_url(url)}: {cause}.")


def _make_frame(
    frame_time: float,
    frame: av.VideoFrame,
    reformatters: tuple[VideoReformatter, VideoReformatter],
) -> Frame:
    load = functools.partial(convert_frame, reformatters, (False, 1, 1), frame)
    return Frame(0, frame_time, load)  # a stream's frames have no numbers
