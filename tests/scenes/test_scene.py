import functools

import cv2
import numpy as np
import pytest

from benchmarks.scenes import sample_floor_points, serialize_camera
from mvbev.errors import InputError
from mvbev.readers.video import VideoFile
from mvbev.readers.yolo import read_yolo
from mvbev.scenes.datasets import read_camera_scene
from mvbev.scenes.scene import read_scene
from tests.sites import ROOM, copy_site

CAMERA, POINTS = ROOM.cameras[0], np.pad(ROOM.area.sample_lattice(), [(0, 0), (0, 1)]) + [0, 0, 1]
ROTATION, TRANSLATION = CAMERA.camera_from_world[:, :3], CAMERA.camera_from_world[:, 3]
FLOOR_POINTS = np.array(sample_floor_points(CAMERA, ROOM.area, np.random.default_rng(0)))


def read_source(directory, kept_keys=(), **fields):
    """Reads a scene of the first camera, with `fields` and its original `kept_keys`."""
    scene, save_scene = copy_site(directory, **fields.pop("top_level", {}))
    camera = scene["cameras"][0]
    fields = {key: np.asarray(value).tolist() for key, value in fields.items()}
    scene["cameras"] = [{key: camera[key] for key in ("name", "source", *kept_keys)} | fields]
    return read_scene(save_scene()).sources[0]


def compute_pixel_error(source):
    pixels, is_visible = CAMERA.project(POINTS)
    return np.linalg.norm(source.camera.project(POINTS)[0] - pixels, axis=1)[is_visible].mean()


def test_inline_pose_in_millimetres_with_a_rotation_matrix(tmp_path):
    top_level = {"units": "MM", "area": {"x": [0, 8000], "y": [6400, 0]}}
    source = read_source(
        tmp_path, ["K", "distortion"], R=ROTATION, tvec=1000 * TRANSLATION, top_level=top_level
    )
    assert compute_pixel_error(source) < 1e-6


@pytest.mark.parametrize("suffix", ["xml", "yaml"])
def test_opencv_files_are_rescaled_to_the_frame_size(tmp_path, suffix):
    large_camera = serialize_camera(CAMERA.rescale(np.full(2, 3)))
    entries = {
        "camera_matrix": "K",
        "distortion_coefficients": "distortion",
        "rvec": "rvec",
        "T": "tvec",
    }
    storage = cv2.FileStorage(str(tmp_path / f"door.{suffix}"), cv2.FILE_STORAGE_WRITE)
    for name, key in entries.items():
        storage.write(name, np.atleast_2d(large_camera[key]))
    for name, value in (("image_width", 3 * 384), ("image_height", 3 * 256), ("date", "today")):
        storage.write(name, value)
    storage.release()
    assert compute_pixel_error(read_source(tmp_path, calibration=f"door.{suffix}")) < 1e-6


@pytest.mark.parametrize("kept_keys", [(), ("K", "distortion")])
def test_floor_points_solve_the_camera_and_report_their_error(tmp_path, kept_keys):
    source = read_source(tmp_path, kept_keys, floor_points=FLOOR_POINTS)
    assert compute_pixel_error(source) < 3 and 0.01 < source.floor_error_m < 0.2


POSE_KEYS = ("K", "rvec", "tvec")


@pytest.mark.parametrize(
    ("kept_keys", "fields", "cause"),
    [
        (POSE_KEYS, {"tvec": 100 * TRANSLATION}, "Check units"),
        (POSE_KEYS, {"top_level": {"units": "cm"}}, "Check units"),
        (["K"], {"R": ROTATION.T, "tvec": CAMERA.centre}, "camera-to-world"),
        (POSE_KEYS, {"tvec": CAMERA.centre}, "camera's position"),
        (["K", "tvec"], {"R": ROTATION * [1, -1, 1]}, "mirrored"),
        ((), {"floor_points": FLOOR_POINTS[:, [0, 1, 3, 2]]}, "mirrored"),
        ((), {"floor_points": FLOOR_POINTS * [1, 1, 1, 0]}, "on one line"),
        (
            (),
            {"floor_points": np.c_[FLOOR_POINTS[:, :2], np.roll(FLOOR_POINTS[:, 2:], 1, 0)]},
            "no camera fits",
        ),
        (
            POSE_KEYS,
            {"K": CAMERA.intrinsics * [[2], [2], [1]]},
            "about 766 x 510, and these are 384 x 256",
        ),
        (
            POSE_KEYS,
            {"top_level": {"area": {"x": [-30, -20], "y": [-30, -20]}}},
            "sees none of the area",
        ),
        (POSE_KEYS, {"top_level": {"area": {"x": [0, 1e9], "y": [0, 1e9]}}}, "outside the limits"),
        (POSE_KEYS, {"ofset": 1}, "Use offset"),
        (POSE_KEYS, {"source": "absent.mp4"}, "no such video"),
        (POSE_KEYS, {"source": "labels.csv"}, "not a video"),
    ],
)
def test_implausible_calibration_is_rejected_with_its_cause(tmp_path, kept_keys, fields, cause):
    with pytest.raises(InputError, match=cause):
        read_source(tmp_path, kept_keys, **fields)


def test_keys_ignore_letter_case_and_empty_values(tmp_path):
    fields = {
        "k": CAMERA.intrinsics,
        "r": ROTATION,
        "TVEC": TRANSLATION,
        "Offset": "1e1",
        "fps": "",
    }
    source = read_source(tmp_path, ["distortion"], **fields)
    assert compute_pixel_error(source) < 1e-6 and source.offset_s == 10


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"rvec": [1, 2]}, ", camera door: rvec must be three numbers."),
        ({"source": ""}, ", camera door: source must be a path, or a list of paths."),
        ({"detections": "~no_such_user/a.csv"}, ", camera door: detections must be a path."),
        ({"TVEC": [1, 2, 3]}, ", camera door: 'tvec' is set twice, in two letter cases."),
        ({"top_level": {"area": {"x": [0, 8]}}}, ", area: y must be [lowest, highest]."),
        ({"top_level": {"lines": {"a": [[1, 1]] * 2}}}, ", lines: a must be two points"),
        ({"top_level": {"zones": [1]}}, ": zones must be lines of `name: value`."),
    ],
)
def test_schema_errors_name_the_file_camera_and_key(tmp_path, fields, expected):
    with pytest.raises(InputError) as error:
        read_source(tmp_path, POSE_KEYS, name="door", **fields)
    assert str(error.value).lower().startswith(f"{tmp_path / 'scene.yaml'}{expected}".lower())


@pytest.mark.parametrize(
    "text",
    [
        "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(15)),
        "a: &a [*a]",
        "a: " + "[" * 3000,
    ],
)
def test_yaml_over_the_size_limits_is_rejected(tmp_path, text):
    (tmp_path / "scene.yaml").write_text(text)
    with pytest.raises(InputError, match="over the limit"):
        read_scene(tmp_path / "scene.yaml")


def test_spreadsheet_labels_read_the_same_and_out_of_range_frames_are_rejected(tmp_path):
    path, labels = copy_site(tmp_path, labels="labels.csv")[1](), tmp_path / "labels.csv"
    expected_dataset, text = read_camera_scene(path, 0.2), labels.read_text()
    labels.write_text(f"Room\n\n{text.upper().replace(',', ';').replace('.', ',')};;;\n", "utf-16")
    assert read_camera_scene(path, 0.2).get_fingerprint(
        portable=True
    ) == expected_dataset.get_fingerprint(portable=True)
    assert expected_dataset.frames("test") == list(range(24, 30))
    labels.write_text(f"{text}{10**14},1,1,1\n")
    with pytest.raises(InputError, match="the recording has about 30"):
        read_camera_scene(path, 0.2)


def test_yolo_reads_axis_aligned_and_oriented_boxes(tmp_path):
    (path := tmp_path / "a.txt").write_text("0 0.5 0.25 0.2 0.1\n\n3\t.1 .2 .2 .1 .5 .4 .4 .5\n")
    (_, boxes, shapes), _ = read_yolo(path, (100, 100))
    np.testing.assert_allclose(boxes, [[39.5, 19.5, 20, 10], [9.5, 9.5, 40, 40]])
    np.testing.assert_allclose(shapes, [[np.nan] * 3, [-135, 30 * 2**0.5, 10 * 2**0.5]])
    path.write_text("0 50 25 20 10")
    with pytest.raises(InputError, match=r"line 1: .* fractions of the image"):
        read_yolo(path, (100, 100))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["scene.yaml", "labels.csv", "door.xml", "a.txt"])
def test_corrupted_files_are_read_or_raise_input_error(tmp_path, monkeypatch, name):
    monkeypatch.setattr(VideoFile, "open", functools.cache(VideoFile.open))  # videos stay intact
    scene, save_scene = copy_site(tmp_path, labels="labels.csv", lines={"a": [[0, 0], [1, 1]]})
    camera = scene["cameras"][0]
    storage = cv2.FileStorage(str(tmp_path / "door.xml"), cv2.FILE_STORAGE_WRITE)
    storage.write("K", np.array(camera.pop("K")))
    storage.release()
    scene["cameras"], rng = [camera | {"calibration": "door.xml"}], np.random.default_rng(0)
    (tmp_path / "a.txt").write_text("0 0.5 0.25 0.2 0.1\n3 .1 .2 .2 .1 .5 .4 .4 .5\n")
    path, original = save_scene(), (tmp_path / name).read_bytes()[:700]
    fragments = [
        b"",
        b"-",
        b"nan",
        b"1e400",
        b"9" * 30,
        b"[",
        b"{}",
        b"\n",
        b": ",
        b"\0",
        b"\xff",
        b"0",
    ]
    for _ in range(120):
        start = rng.integers(len(original))
        corrupted = (
            original[:start]
            + fragments[rng.integers(len(fragments))]
            + original[start + rng.choice([0, 1, 5, 40]) :]
        )
        (tmp_path / name).write_bytes(corrupted)
        try:
            read_yolo(tmp_path / name, (99, 99)) if name == "a.txt" else read_camera_scene(
                path, 0.2
            )
        except InputError as error:
            assert str(tmp_path) in str(error)
