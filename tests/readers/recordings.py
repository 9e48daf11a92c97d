"""Writes small recordings whose gray level encodes the frame index."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

from mvbev.readers.footage import VideoSource

GRAY_STEP = 4


def make_image(index, size=(48, 32)):
    return np.full((*size[::-1], 3), index * GRAY_STEP % 256, np.uint8)


def write_video(
    path, count=60, fps=10, *, times=None, codec="libx264", size=(48, 32), audio_s=0, **attributes
):
    """`attributes` are set on the codec context."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps)
        defaults = {"width": size[0], "height": size[1], "gop_size": 10}
        defaults["pix_fmt"] = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        defaults["options"] = {"qp": "4", "sc_threshold": "0"} if codec == "libx264" else {}
        defaults["options"] |= attributes.pop("options", {})
        if times is not None:
            defaults["time_base"], count = Fraction(1, 1000), len(times)
        for name, value in (defaults | attributes).items():
            setattr(stream.codec_context, name, value)
        audio = container.add_stream("aac", 8000, layout="mono") if audio_s else None
        for index in range(count):
            frame = av.VideoFrame.from_ndarray(make_image(index, size), "rgb24")
            if times is not None:
                frame.pts, frame.time_base = round(1000 * times[index]), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            samples = np.zeros((1, 8000 * audio_s), np.float32)
            frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            frame.sample_rate, frame.pts = 8000, 0
            container.mux([*audio.encode(frame), *audio.encode()])
    return path


def find_packet_positions(path):
    with av.open(str(path)) as container:
        return [packet.pos for packet in container.demux(video=0) if packet.size]


def truncate_video(path, packet_count):
    path.write_bytes(path.read_bytes()[: find_packet_positions(path)[packet_count]])
    return path


def write_images(directory, names):
    directory.mkdir(exist_ok=True)
    for index, name in enumerate(names):
        Image.fromarray(make_image(index)).save(directory / name)
    return directory


def read_index(frame):
    return round((frame.load_image((12, 8)).mean() + 1) / GRAY_STEP)  # YUV to RGB rounds down


def read_frames(*paths, fps=None):
    """Returns the frame numbers, the times, and the indices that the images show."""
    frames = VideoSource.open(paths, fps, "fps").iterate_frames()
    return tuple(map(list, zip(*((x.number, x.time, read_index(x)) for x in frames), strict=True)))
