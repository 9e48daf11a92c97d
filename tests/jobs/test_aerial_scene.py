"""A drone scene's scale, start time, map coordinates and classes."""

import csv
import datetime
import os
from pathlib import Path

import cv2
import numpy as np
import pyproj
import pytest

from benchmarks.scenes import write_mp4, write_yaml
from mvbev import api
from mvbev.analysis.georeference import Georeference
from mvbev.errors import InputError
from mvbev.jobs.aerial_scene import prepare_aerial_scene
from mvbev.readers.dji_subtitles import read_telemetry
from mvbev.readers.image_directory import read_image
from mvbev.readers.track_files import read_tracks
from mvbev.scenes.scene import open_scene

GEOD = pyproj.Geod(ellps="WGS84")
HEADER = "1\n00:00:00,000 --> 00:00:00,033\n"
MAVIC_3 = (
    '<font size="28">FrameCnt: 1, DiffTime: 33ms\n2024-05-06 07:08:09.250\n[iso: 100] '
    "[focal_len: 24.00] [latitude: 48.137000] [longitude: 11.575000] "
    "[rel_alt: 20.000 abs_alt: 539.1] [gb_yaw: 90.0 gb_pitch: -90.0 gb_roll: 0.0]</font>\n"
)
AIR_2 = (
    "FrameCnt : 1, DiffTime : 33ms\n2024-05-06 07:08:09,250,123\n[fnum : 280] [focal_len : 240] "
    "[latitude : 48.137000] [longtitude : 11.575000] [rel_alt: 20.000 abs_alt: 539.1]\n"
)
PHANTOM_3 = "HOME(11.5,48.1) 2024.5.6 07:08:09\nGPS(11.575,48.137,16) BAROMETER:20.0\n"


def locate_pixels(pixels, origin, gsd, yaw):
    """Follows a geodesic from pixel (0, 0). `yaw` is the azimuth of the image's top."""
    x, y = np.transpose(pixels)
    starts = np.full(len(x), origin[0]), np.full(len(x), origin[1])
    azimuths = yaw + np.degrees(np.arctan2(x, -y))
    return np.column_stack(GEOD.fwd(*starts, azimuths, gsd * np.hypot(x, y))[:2])


def compute_distances(a, b):
    return GEOD.inv(*np.transpose(a), *np.transpose(b))[2]


def prepare_scene(directory, **settings):
    write_mp4(directory / "v.mp4", [np.zeros((200, 300, 3), np.uint8)] * 2, 2)
    write_yaml({"source": "v.mp4", **settings}, directory / "scene.yaml")
    return prepare_aerial_scene(open_scene(directory / "scene.yaml"), None)


@pytest.mark.parametrize("origin", [(11.6, 48.1), (-70.6, -33.4), (179.9999, -17), (15, 78)])
@pytest.mark.parametrize("point_count", [2, 5])
def test_georeference_matches_geodesics(origin, point_count):
    rng = np.random.default_rng(point_count)
    pixels, yaw = rng.uniform(0, 4000, (20, 2)), rng.uniform(0, 360)
    expected = locate_pixels(pixels, origin, 0.05, yaw)
    georeference = Georeference.fit(np.c_[pixels, expected][:point_count])
    assert compute_distances(georeference.project_pixels(pixels), expected).max() < 0.01
    assert np.isnan(georeference.project_pixels(np.full((1, 2), np.nan))).all()


def test_control_points_give_the_scale_or_are_rejected(tmp_path):
    pixels = np.array([[10, 10], [290, 20], [150, 190]])
    points = np.c_[pixels, locate_pixels(pixels, (11.6, 48.1), 0.1, 30)]
    assert prepare_scene(tmp_path, control_points=points.tolist()).gsd == pytest.approx(0.1, 1e-3)
    for rows, settings, message in (
        (points[:, [0, 1, 3, 2]], {}, "from the best fit"),
        (points[[0, 0]], {}, "far apart"),
        (points, {"gsd": 0.05}, "the given scale is 0.05"),
    ):
        with pytest.raises(InputError, match=message):
            prepare_scene(tmp_path, control_points=rows.tolist(), **settings)


@pytest.mark.parametrize("entry", [MAVIC_3, AIR_2, PHANTOM_3])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_subtitle_formats_agree(tmp_path, entry, encoding):
    text = HEADER + entry + "\n" + HEADER + MAVIC_3.replace("48.137", "49.000")
    (tmp_path / "v.SRT").write_text(text, encoding, newline="\r\n")
    telemetry = read_telemetry(tmp_path / "v.mp4")
    assert telemetry.start_time.replace(microsecond=0) == datetime.datetime(2024, 5, 6, 7, 8, 9)
    assert telemetry.position == (11.575, 48.137)
    assert telemetry.ground_width_m == pytest.approx(29, abs=1)  # an 84 degree diagonal at 20 m


def test_subtitles_fill_in_only_what_the_scene_lacks(tmp_path):
    (tmp_path / "v.srt").write_text(HEADER + MAVIC_3)
    scene = prepare_scene(tmp_path)
    assert scene.start_time.hour == 7 and scene.gsd == pytest.approx(0.096, abs=0.002)
    (top,) = Georeference.fit(scene.control_points).project_pixels(np.array([[149.5, 0]]))
    assert GEOD.inv(11.575, 48.137, *top)[::2] == pytest.approx((90, 99.5 * scene.gsd), abs=0.01)
    scene = prepare_scene(tmp_path, gsd=0.2, start_time="2020-01-01T12:00:00")
    assert (scene.start_time.hour, scene.gsd) == (12, 0.2)
    for entry in ("Captions, not telemetry.", MAVIC_3.replace("-90.0", "-45.0")):
        (tmp_path / "v.srt").write_text(HEADER + entry)
        scene = prepare_scene(tmp_path)
        assert scene.gsd is None and scene.control_points is None


@pytest.mark.slow
def test_real_cars_give_the_scale_and_reject_an_impossible_one(tmp_path):
    path = Path(os.environ.get("MVBEV_DATA", ""), "drone/train/songdo/images/03936.jpg")
    if not path.exists():
        pytest.skip("MVBEV_DATA has no drone stills.")
    image = cv2.resize(read_image(path)[:480, 640:1280], (512, 384))  # 0.1 m a pixel
    write_mp4(tmp_path / "v.mp4", [image] * 4, 2)
    with pytest.raises(InputError, match="cars would be"):
        api.track(tmp_path / "v.mp4", out=tmp_path / "wrong", gsd=0.2)
    (tmp_path / "v.srt").write_text(HEADER + MAVIC_3)
    result = api.track(tmp_path / "v.mp4", out=tmp_path / "out")
    assert any("standard error" in diagnostic.message for diagnostic in result.diagnostics)
    rows = list(csv.DictReader((tmp_path / "out/tracks.csv").read_text().splitlines()))
    assert len(read_tracks(tmp_path / "out/tracks.csv").ids) == len(rows)
    cars = [row for row in rows if row["class"] == "car"]
    names = ("length", "vehicle_length", "vehicle_width", "longitude", "latitude")
    length_px, length_m, width_m, *position = np.median(
        [[float(row[name]) for name in names] for row in cars], 0
    )
    assert len(cars) > len(rows) / 2 and length_m / length_px == pytest.approx(0.1, rel=0.12)
    assert 1.6 < width_m < 2.3 and compute_distances(position, (11.575, 48.137)) < 30
