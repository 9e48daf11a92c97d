import cv2
import numpy as np
import pytest
from PIL import Image

from benchmarks.scenes import write_mp4
from mvbev.errors import InputError
from mvbev.readers.footage import VideoSource
from mvbev.scenes.scene import Scene, Source
from mvbev.scenes.timeline import iterate_timeline


def make_gray_images(*levels):
    return [np.full((32, 48, 3), value, np.uint8) for value in levels]


def read_gray_levels(video):
    return [
        round(frame.load_image(video.size).mean() / 10) * 10 for frame in video.iterate_frames()
    ]


def test_directory_with_mixed_formats_and_unrelated_files(tmp_path):
    (directory := tmp_path / "câmera 1").mkdir()
    for name, mode, value in [("f10.PNG", "RGBA", 90), ("f2.JPG", "L", 50), ("f1.png", "RGB", 20)]:
        Image.fromarray(make_gray_images(value)[0]).convert(mode).save(directory / name)
    for name in ("Thumbs.db", "._f1.png", "notes.txt"):
        (directory / name).write_text("x")
    assert read_gray_levels(VideoSource.open([directory], 5, "")) == [20, 50, 90]
    with pytest.raises(InputError, match="Set --fps"):
        VideoSource.open([directory], None, "--fps")


def test_parts_are_concatenated(tmp_path):
    write_mp4(tmp_path / "a: é.MP4", make_gray_images(20, 40), 4)
    write_mp4(tmp_path / "b.mp4", make_gray_images(60), 4)
    video = VideoSource.open([tmp_path / "a: é.MP4", tmp_path / "b.mp4"], None, "")
    assert read_gray_levels(video) == [20, 40, 60]
    assert [frame[:2] for frame in video.iterate_frames()] == [(0, 0), (1, 0.25), (2, 0.5)]


@pytest.mark.parametrize("matrix", [(0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0)])
def test_rotation_matches_opencv(tmp_path, matrix):
    (image,), path = make_gray_images(0), tmp_path / "phone.mp4"
    image[:16, :16] = 255
    write_mp4(path, [image] * 2, 30)
    content, (a, b, c, d) = bytearray(path.read_bytes()), matrix
    offset = content.index(b"tkhd") + 44
    content[offset : offset + 20] = (np.array([a, b, 0, c, d]) * 2**16).astype(">i4").tobytes()
    path.write_bytes(content)
    video, expected = VideoSource.open([path], None, ""), cv2.VideoCapture(str(path)).read()[1]
    assert expected[0, 0, 0] < 50
    assert (
        np.abs(next(video.iterate_frames()).load_image(video.size) - expected.astype(int)).mean()
        < 3
    )


def test_cameras_are_matched_by_time(tmp_path):
    def make_source(name, fps, times, offset=0):
        write_mp4(tmp_path / f"{name}.mp4", make_gray_images(*[0] * len(times)), fps, list(times))
        return Source(name, VideoSource.open([tmp_path / f"{name}.mp4"], None, ""), offset)

    early_source, late_source = (
        make_source("a", 10, np.arange(20) / 10),
        make_source("b", 4, np.arange(10) / 4, 1),
    )
    source_with_gap = make_source("c", 2, [0, 0.5, 1.5, 2, 2.5])
    actual = [
        (step.frame_number, *(frame and frame.number for frame in step.camera_frames))
        for step in iterate_timeline(
            Scene(tmp_path, (early_source, late_source, source_with_gap), False), 2
        )
    ]
    assert actual == [
        (0, 0, None, 0),
        (5, 5, None, 1),
        (10, 10, 0, None),
        (15, 15, 2, 2),
        (20, None, 4, 3),
        (25, None, 6, 4),
        (30, None, 8, None),
    ]


@pytest.mark.filterwarnings("error")
def test_oversized_image_is_rejected_from_its_header(tmp_path):
    Image.new("1", (12_000, 9_000)).save(tmp_path / "0.png")
    with pytest.raises(InputError, match="limit of 80 megapixels"):
        VideoSource.open([tmp_path], 1, "")
