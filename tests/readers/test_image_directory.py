import datetime
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from mvbev.diagnostics import collect_diagnostics
from mvbev.errors import InputError
from mvbev.readers.footage import VideoSource
from mvbev.readers.image_directory import read_image, read_image_size
from tests.readers.recordings import make_image, read_frames, write_images

NUMBERS = [*range(12), *range(21, 30)]
START = datetime.datetime(2025, 12, 31, 23, 59, 59)


def format_time(pattern, seconds):
    return (START + datetime.timedelta(seconds=seconds)).strftime(pattern)


@pytest.mark.parametrize(
    ("fps", "make_stem"),
    [
        (10, lambda n: f"{n:04}"),
        (10, lambda n: f"cam2_frame{n + 1}"),
        (10, lambda n: f"frame ({n + 1})"),
        (10, lambda n: f"cam1.{n + 95}"),
        (2, lambda n: f"{5 * n:08}"),
        (2, lambda n: f"{50 * n:06}"),
        (30, lambda n: str(round(n / 30, 3))),
        (30, lambda n: f"{1_700_000_000 + n / 30:.6f}"),
        (30, lambda n: str(1_700_000_000_000 + round(n / 0.03))),
        (10, lambda n: f"{1_700_000_000 + n // 10}_{n % 10 * 10**8:09}"),
        (10, lambda n: f"{n:03}_t{n / 10}"),
        (10, lambda n: format_time("IMG_%Y%m%d_%H%M%S_%f", n / 10)[:-3]),
        (1, lambda n: format_time("%Y-%m-%dT%H-%M-%S", n)),
        (1, lambda n: format_time("%d.%m.%Y %H.%M.%S", n)),
        (1, lambda n: format_time("%H%M%S", n - 3600)),
    ],
)
def test_names_determine_order_numbers_and_times(tmp_path, fps, make_stem):
    write_images(tmp_path, [f"{make_stem(number)}.png" for number in NUMBERS])
    with collect_diagnostics() as diagnostics:
        numbers, times, indices = read_frames(tmp_path, fps=fps)
    assert (numbers, indices) == (NUMBERS, list(range(len(NUMBERS))))
    assert times == pytest.approx(np.divide(NUMBERS, fps), abs=1e-3)
    assert "dropped 9 frames (12, 13," in diagnostics[-1].message


def test_irregular_timestamps_are_kept(tmp_path):
    times = [0, 0.12, 0.2, 0.29, 0.41, 0.5]
    write_images(tmp_path, [f"{time}.png" for time in times])
    assert read_frames(tmp_path, fps=10)[:2] == (list(range(6)), pytest.approx(times))


def test_counter_suffix_is_not_a_fraction(tmp_path):
    write_images(tmp_path, [f"20250101_12000{n // 5}_{n % 5:03}.png" for n in range(15)])
    assert read_frames(tmp_path, fps=5)[1] == pytest.approx(np.arange(15) / 5)


@pytest.mark.parametrize(
    "name", ["3.jpg", "3 (1).png", "3 - Copy.png", "Copy of 3.png", "thumbnail.png"]
)
def test_extra_file_is_ignored(tmp_path, name):
    write_images(tmp_path, [f"{number}.png" for number in range(6)])
    Image.fromarray(make_image(3)).save(tmp_path / name)
    with collect_diagnostics() as diagnostics:
        numbers, _, indices = read_frames(tmp_path, fps=5)
    assert numbers == indices == list(range(6))
    assert name in diagnostics[0].message


def test_two_different_images_of_one_frame_are_rejected_unless_stills(tmp_path):
    write_images(tmp_path, [f"{number}.png" for number in range(6)])
    shutil.copy(tmp_path / "5.png", tmp_path / "0_mask.png")
    with pytest.raises(InputError, match=r"0\.png and 0_mask\.png"):
        VideoSource.open([tmp_path], 5, "")
    assert len(list(VideoSource.open([tmp_path], 5, "", are_stills=True).iterate_frames())) == 7


def test_corrupt_images_are_skipped(tmp_path):
    write_images(tmp_path, [f"{number}.png" for number in range(6)])
    (tmp_path / "1.png").write_bytes(b"")
    (tmp_path / "2.png").write_bytes((tmp_path / "2.png").read_bytes()[:-20])
    Image.fromarray(make_image(4, (32, 32))).save(tmp_path / "4.png")
    with collect_diagnostics() as diagnostics:
        numbers, _, indices = read_frames(tmp_path, fps=5)
    assert numbers == indices == [0, 3, 5]
    assert "3 frames (1, 2, 4)" in diagnostics[0].message


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_orientation_tag_is_applied(tmp_path, suffix):
    image, exif, path = make_image(0), Image.Exif(), tmp_path / f"0.{suffix}"
    image[:16, :16], exif[ExifTags.Base.Orientation] = 255, 6
    Image.fromarray(image).save(path, exif=exif)
    assert read_image_size(path) == (32, 48)
    assert np.abs(read_image(path) - np.rot90(image, -1).astype(int)).mean() < 3
