"""Calibration files as other tools write them, and a scene's shapes."""

import json
import time

import cv2
import numpy as np
import pytest
import yaml

from mvbev.diagnostics import collect_diagnostics
from mvbev.errors import InputError
from mvbev.scenes.scene import read_scene
from tests.lenses import LENSES, SIZE, K, project_with_opencv

RVEC, TVEC = np.array([2.3, 0.1, -0.1]), np.array([-4, 1.4, 2.8])
POSE = {"rvec": RVEC.tolist(), "tvec": TVEC.tolist()}
POINTS = np.array([[x, y, 0] for x in (2.2, 4, 5.5) for y in (1, 2.5, 5)])
FLAT_K, PINHOLE, FISHEYE = K.ravel().tolist(), LENSES["pinhole"], LENSES["fisheye"]
ROI = {"x_offset": 100, "y_offset": 50, "width": 320, "height": 180}
KALIBR = {"camera_model": "pinhole", "intrinsics": [150, 151, 161, 88], "resolution": list(SIZE)}


def read_test_scene(directory, camera, **top_level):
    (directory / "frames").mkdir(exist_ok=True)
    cv2.imwrite(directory / "frames/0.png", np.zeros(SIZE[::-1], np.uint8))
    scene = {"source": "frames"}
    if camera:
        scene = {"area": {"x": [0, 8], "y": [0, 6]}, "cameras": [scene | {"name": "cam1"} | camera]}
    (directory / "scene.yaml").write_text(yaml.safe_dump(scene | {"fps": 1} | top_level))
    return read_scene(directory / "scene.yaml")


def read_calibration(directory, content, **camera):
    (directory / "cam").write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    return read_test_scene(directory, {"calibration": "cam"} | (camera or POSE)).sources[0].camera


def assert_projects_like_opencv(camera, name, tolerance=1e-6, origin=(0, 0, 0)):
    expected = project_with_opencv(name, POINTS, RVEC, TVEC)
    np.testing.assert_allclose(
        camera.project_unbounded(POINTS + origin)[0], expected, atol=tolerance
    )


def format_with_opencv(suffix, **entries):
    storage = cv2.FileStorage(suffix, cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_MEMORY)
    for key, value in entries.items():
        storage.write(key, np.atleast_2d(value) if np.ndim(value) else value)
    return storage.releaseAndGetString()


def format_ros_message(model, name):
    fields = {"header": {"stamp": {"secs": 1}}, "width": 320, "height": 180, "K": FLAT_K}
    fields |= {"distortion_model": model, "D": LENSES[name], "R": np.eye(3).ravel().tolist()}
    fields |= {"P": [0] * 12, "roi": {"x_offset": 0, "y_offset": 0, "width": 0, "height": 0}}
    return f"{yaml.safe_dump(fields)}---\nheader:\n  stamp: [truncated"


FILES = [
    *(
        ("fisheye", format_with_opencv(suffix, fisheye_model=1, camera_matrix=K, D=FISHEYE))
        for suffix in (".xml", ".yaml", ".json")
    ),
    ("prism", format_with_opencv(".yaml", K=K, dist_coeffs=[*LENSES["prism"], 0, 0])),
    ("pinhole", format_with_opencv(".xml", fisheye_model=0, K=K, distortion_coeffs=PINHOLE)),
    ("pinhole", format_ros_message("plumb_bob", "pinhole")),
    ("fisheye", format_ros_message("equidistant", "fisheye").lower()),
    ("rational", format_ros_message("rational_polynomial", "rational")),
    ("pinhole", f"camera_name: 0773b3\ncamera_matrix: {{data: {FLAT_K}}}\ndist: {PINHOLE}"),
    ("pinhole", json.dumps({"mtx": K.tolist(), "distCoeffs": [PINHOLE], "rms": 0.3}, indent="\t")),
    ("fisheye", f"```yaml\nK:\xa0{FLAT_K}\nD:\n\t{FISHEYE}\ndistortion_model: Ｆisheye\n```"),  # noqa: RUF001
    ("pinhole", {"K": K.tolist(), "D": PINHOLE, "image_size": [180, 320], "model": "Hero 7"}),
    ("pinhole", {"lens": {"K": FLAT_K, "D": PINHOLE}, "board": {"width": 9, "height": 6}}),
    ("fisheye", {"K": FLAT_K, "distortion": {"type": "fisheye", "coefficients": FISHEYE}}),
    (
        "pinhole",
        {"fx": 150, "fy": 151, "cx": 161, "cy": 88}
        | dict(zip(("k1", "k2", "p1", "p2", "k3"), PINHOLE, strict=True)),
    ),
    (
        "fisheye",
        {
            "cam0": KALIBR | {"distortion_model": "radtan", "distortion_coeffs": [0.1, 0, 0, 0]},
            "cam1": KALIBR | {"distortion_model": "equidistant", "distortion_coeffs": FISHEYE},
        },
    ),
]


@pytest.mark.parametrize(("name", "content"), FILES, ids=range(len(FILES)))
def test_calibration_files_project_like_opencv(tmp_path, name, content):
    with collect_diagnostics() as diagnostics:
        assert_projects_like_opencv(read_calibration(tmp_path, content), name)
    assert not diagnostics


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"K": FLAT_K, "RadialDistortion": [-0.2, 0.05]}, "'RadialDistortion' is an unknown key"),
        ({"K": FLAT_K, "kc": PINHOLE}, "'kc' is an unknown key"),
        ({"K": FLAT_K, "D": PINHOLE, "dist": FISHEYE}, "D and dist both give distortion"),
        ({"K": FLAT_K, "D": [0.9], "distortion_model": "fov"}, "'fov' is not supported"),
        ({"K": FLAT_K, "D": [0.1, 0.1, -0.2, 0.1]}, "Set distortion_model to fisheye"),
        ({"K": FLAT_K, "D": PINHOLE, "fisheye": True}, "a fisheye lens has 4 coefficients"),
        ({"K": FLAT_K, "D": [0.01] * 14}, "tilted-sensor"),
        ({"left": KALIBR, "right": KALIBR}, "several cameras: left, right"),
        ({"focal": 3}, "Its keys are: focal"),
        ({"K": FLAT_K, "resolution": [320, 240]}, r"ratio 1\.33.* 320 x 180 \(1\.78\)"),
    ],
)
def test_ambiguous_calibration_files_are_rejected(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_calibration(tmp_path, content)


def test_four_coefficients_with_no_model_report_a_note(tmp_path):
    with collect_diagnostics() as diagnostics:
        read_calibration(tmp_path, {"K": FLAT_K, "D": FISHEYE})
    assert "cv2.fisheye" in diagnostics[0].message


def test_scene_pose_overrides_file_pose(tmp_path):
    content = {"K": FLAT_K, "D": PINHOLE, "R": np.eye(3).tolist(), "T": [0, 0, 1]}
    assert_projects_like_opencv(read_calibration(tmp_path, content), "pinhole")


@pytest.mark.parametrize(
    ("intrinsics", "content", "camera"),
    [
        ([300, 302, 322.5, 236.5], {"resolution": [640, 480]}, {"resize_mode": "crop"}),
        ([150, 302, 161, 176.5], {"resolution": [320, 360]}, {"resize_mode": "stretch"}),
        ([75, 151, 80.25, 88], {"resolution": [160, 180]}, {}),  # anamorphic
        ([150, 151, 261, 138], {"roi": ROI}, {}),
    ],
)
def test_intrinsics_follow_a_crop_or_stretch(tmp_path, intrinsics, content, camera):
    content |= {"intrinsics": intrinsics, "D": PINHOLE}
    assert_projects_like_opencv(read_calibration(tmp_path, content, **POSE, **camera), "pinhole")


@pytest.mark.parametrize("camera", [{}, {"calibrated_size": list(SIZE)}])
def test_an_off_centre_principal_point_is_accepted(tmp_path, camera):
    intrinsics = [[300, 0, 243], [0, 300, 62], [0, 0, 1]]
    scene = read_test_scene(tmp_path, {"K": intrinsics} | POSE | camera)
    np.testing.assert_allclose(scene.sources[0].camera.intrinsics, intrinsics)


@pytest.mark.parametrize("name", ["fisheye", "rational", "unknown fisheye"])
def test_floor_points_in_utm_coordinates_solve_the_pose(tmp_path, name):
    model, origin = name.split()[-1], np.array([512_340, 5_412_340, 0])
    rows = np.c_[project_with_opencv(model, POINTS, RVEC, TVEC), (POINTS + origin)[:, :2]]
    camera = {"floor_points": rows.tolist(), "distortion_model": model}
    camera |= {"K": K.tolist(), "distortion": LENSES[model]} if name == model else {}
    area = {"x": [512_340, 512_348], "y": [5_412_340, 5_412_346]}
    (source,) = read_test_scene(tmp_path, camera, area=area).sources
    assert_projects_like_opencv(source.camera, model, 1e-3 if name == model else 0.5, origin)
    assert source.floor_error_m < (1e-4 if name == model else 0.05)


CAMERA, SQUARE = {"K": K.tolist()} | POSE, np.array([[1, 1], [3, 1], [3, 3], [1, 3]])


@pytest.mark.parametrize(
    ("camera", "key", "points", "cause"),
    [
        (CAMERA, "zones", 100 * SQUARE, "other units"),
        (CAMERA, "zones", 100 * (SQUARE - 1), "other units"),
        (CAMERA, "zones", SQUARE / 100, "other units"),
        (CAMERA, "zones", SQUARE + (7, 0), "outside the area"),
        (CAMERA, "lines", [[400, 0], [400, 600]], "other units"),
        (CAMERA, "ignore", 100 * SQUARE, "other units"),
        (CAMERA, "zones", SQUARE[[0, 1, 3, 2]], "edges of a intersect"),
        (CAMERA, "ignore", [[0, 0], [1, 1], [2, 2]], "edges of a intersect"),
        (None, "zones", 50 * SQUARE[[0, 2, 1, 3]], "edges of a intersect"),
        (None, "lines", [[0.2, 0.1], [0.8, 0.9]], "other units"),
        (None, "zones", 1000 * SQUARE, "first frame is 320 x 180"),
    ],
)
def test_implausible_shapes_are_rejected(tmp_path, camera, key, points, cause):
    with pytest.raises(InputError, match=cause):
        read_test_scene(tmp_path, camera, **{key: {"a": np.array(points).tolist()}})


def test_unusual_but_valid_shapes_are_accepted(tmp_path):
    zones = {
        "closed": [[1, 1], [3, 1], [3, 1], [3, 3], [1, 1]],
        "half_plane": [[4, -100], [100, -100], [100, 100], [4, 100]],
        "keyhole": [[0, 0], [6, 0], [6, 6], [0, 6], [0, 0], [2, 2], [2, 4], [4, 4], [4, 2], [2, 2]],
    }
    lines = {"on_edge": [[0, 1], [0, 4]], "long": [[4, -100], [4, 100]]}
    with collect_diagnostics() as diagnostics:
        scene = read_test_scene(tmp_path, CAMERA, zones=zones, lines=lines)
    assert len(scene.zones) == 3 and len(scene.lines) == 2 and not diagnostics


def test_a_long_sequence_in_a_calibration_file_takes_linear_time(tmp_path):
    errors = f"<errors>{'1.5 ' * 100_000}</errors></opencv_storage>"
    content = format_with_opencv(".xml", K=K, D=PINHOLE).replace("</opencv_storage>", errors)
    start_s = time.process_time()
    assert_projects_like_opencv(read_calibration(tmp_path, content), "pinhole")
    assert time.process_time() - start_s < 3


def test_aliases_of_long_text_count_toward_the_size_limit(tmp_path):
    with pytest.raises(InputError, match="over the limit"):
        read_calibration(tmp_path, f"a: &a {'x' * 20_000}\nb: [{'*a,' * 1000}]")


def test_a_scene_has_a_name_a_start_time_directions_and_measurements(tmp_path):
    scene = read_test_scene(
        tmp_path,
        {"height": 250, "K": K.tolist()},
        units="cm",
        area={"x": [0, 800], "y": [0, 600]},
        name="Hall",
        start_time="2026-05-04 8:30+02:00",
        lines={"a": {"Points": [[0, 0], [100, 0]], "directions": ["in", "out"]}},
        known_length={"camera": "cam1", "pixels": [1, 2, 30, 40], "length": 120},
    )
    assert (scene.name, scene.start_time.isoformat()) == ("Hall", "2026-05-04T08:30:00+02:00")
    assert scene.line_directions == {"a": ("in", "out")} and scene.lines["a"][1, 0] == 1
    assert (scene.sources[0].mounting_height_m, scene.known_length.length_m) == (2.5, 1.2)
    np.testing.assert_array_equal(scene.sources[0].lens.intrinsics, K)


@pytest.mark.parametrize(
    ("top_level", "cause"),
    [
        ({"start_time": "2026-05-04"}, "a date and a time"),
        ({"lines": {"a": {"points": [[0, 0], [1, 0]], "directions": ["a", "a"]}}}, "different"),
        ({"known_length": {"camera": "x", "pixels": [1, 2, 3, 4], "length": 1}}, "one of cam1"),
        ({"known_length": {"camera": "cam1", "pixels": [1, 2, 3, 400], "length": 1}}, "inside"),
        ({"cameras": [{"source": "frames"}, {"source": "rtsp://127.0.0.1/a"}]}, "mix streams"),
    ],
)
def test_invalid_scene_keys_are_rejected_with_their_cause(tmp_path, top_level, cause):
    with pytest.raises(InputError, match=cause):
        read_test_scene(tmp_path, {"K": K.tolist()}, **top_level)
