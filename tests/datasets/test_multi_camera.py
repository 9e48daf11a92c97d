import json
import re
import shutil

import cv2
import numpy as np
import pytest

from mvbev.datasets import multi_camera
from mvbev.errors import InputError
from mvbev.readers.camera_files import read_tsai_camera
from tests import downloads


def compute_foot_errors(cameras, labels):
    """Returns each camera's median pixel error between projected labels and box bottoms."""
    points = np.concatenate([np.c_[step.positions, np.zeros(len(step.ids))] for step in labels])
    boxes = np.concatenate([step.boxes for step in labels])
    errors = []
    for view, camera in enumerate(cameras):
        feet = boxes[:, view, :2] + boxes[:, view, 2:] * (0.5, 1)
        pixels, in_front = camera.project_unbounded(points)
        assert in_front[camera.contains(feet)].mean() > 0.99
        errors.append(np.nanmedian(np.linalg.norm(pixels - feet, axis=1)))
    return errors


def test_real_wildtrack(real_data):
    cameras, labels = multi_camera.read_wildtrack_annotations(real_data / "wildtrack")
    ids = np.concatenate([step.ids for step in labels.values()])
    assert (len(labels), len(ids), len(set(ids))) == (400, 9518, 313)
    assert sum(np.isfinite(step.boxes[..., 0]).sum() for step in labels.values()) == 42721
    expected = [6.9, 5.4, 8.9, 16.2, 9.6, 2.4, 11.8]
    np.testing.assert_allclose(compute_foot_errors(cameras, labels.values()), expected, atol=0.1)


def test_real_multiviewx(real_data):
    recording = multi_camera.read_multiviewx(real_data / "multiviewx")
    assert max(compute_foot_errors(recording.cameras, recording.labels.values())) < 8
    assert all(camera.centre[2] > 1 for camera in recording.cameras)


def test_multiviewx_label_files_may_be_one_based(tmp_path):
    data_directory = downloads.write_multiviewx(tmp_path, frames=(0, 1, 2))
    label_directory = data_directory / "annotations_positions"
    (label_directory / "1.json").write_text("[]")
    for frame in (2, 1, 0):
        (label_directory / f"{frame}.json").rename(label_directory / f"{frame + 1:05d}.json")
    labels = multi_camera.read_multiviewx(data_directory).labels
    assert {frame: len(people.ids) for frame, people in labels.items()} == {0: 1, 1: 0, 2: 1}


def test_real_terrace(real_data):
    recording = multi_camera.read_terrace(real_data / "terrace")
    train, test = (
        [labels for frame in recording.frames(split) if (labels := recording.labels[frame])]
        for split in ("train", "test")
    )
    identified = [labels for labels in test if (labels.ids >= 0).all()]
    assert (len(recording.labels), len(train), len(test), len(identified)) == (601, 293, 189, 95)
    assert [sum(len(step.ids) for step in steps) for steps in (test, identified)] == [1119, 565]
    assert max(compute_foot_errors(recording.cameras, identified)) < 0.8


@pytest.mark.parametrize(
    ("write_dataset", "read_dataset", "position", "test_frames"),
    [
        (downloads.write_wildtrack, multi_camera.read_wildtrack, (3, 9), [1800]),
        (downloads.write_multiviewx, multi_camera.read_multiviewx, (12.5, 8), [1]),
    ],
)
def test_units_and_handedness_are_converted(
    tmp_path, write_dataset, read_dataset, position, test_frames
):
    recording = read_dataset(write_dataset(tmp_path))
    labels = recording.labels[0]
    assert recording.frames("test") == test_frames
    np.testing.assert_allclose(labels.positions, [position])
    np.testing.assert_array_equal(labels.boxes[0, :2], [[np.nan] * 4, [-1, 20, 1922, 520]])
    for camera in recording.cameras:
        (foot, head), in_view = camera.project(np.array([(*position, 0), (*position, 1.8)]))
        assert in_view.all() and head[1] < foot[1]
        np.testing.assert_allclose(foot, (960, 540), atol=1e-6)
        np.testing.assert_allclose(camera.centre[2], 3)


def test_terrace_label_protocol(tmp_path):
    data_directory = downloads.write_terrace(tmp_path)
    (data_directory / "annotations_positions/50.json").unlink()
    (data_directory / "annotations_positions/2550.json").write_text("[]")
    labels = multi_camera.read_terrace(data_directory).labels
    actual = {
        f: step and (step.ids.tolist(), step.positions[:, 0].tolist()) for f, step in labels.items()
    }
    assert actual == {
        25: ([7], [3.375]),
        35: ([-1], [3.5]),
        50: None,
        2525: ([7], [3.375]),
        2535: ([-1], [3.375]),
        2540: None,
        2550: ([], []),
    }


def test_terrace_ids_are_interpolated_from_training_frames_only(tmp_path):
    data_directory = downloads.write_terrace(
        tmp_path, [25, 35, 40, 50, 2500, 2510, 2525, 2535, 2550]
    )
    make_replacer('"personID": 7', '"personID": 1')(
        data_directory / "annotations_positions/35.json"
    )
    make_replacer("675", "678")(
        data_directory / "annotations_positions/40.json"
    )  # another person, 0.75 m away
    labels = multi_camera.read_terrace(data_directory).labels
    assert [labels[frame].ids[0] for frame in (35, 40, 2510, 2535)] == [7, -1, -1, -1]


def test_tsai_distortion_matches_across_the_image(tmp_path):
    path = downloads.write_terrace(tmp_path, [25]) / "calibrations/terrace-tsai-c0.xml"
    camera = read_tsai_camera(path, (720, 576))
    pixels = np.random.default_rng(0).uniform((0, 0), (720, 576), (200, 2))
    sensor = (pixels - (366, 305)) * 0.023
    local = np.c_[sensor * (1 + 6e-4 * (sensor**2).sum(1, keepdims=True)), np.full(200, 20)]
    points = camera.centre + local @ camera.camera_from_world[:, :3]
    np.testing.assert_allclose(camera.project(points)[0], pixels, atol=0.02)


def test_unrelated_files_and_suffix_case_are_ignored(tmp_path):
    data_directory = downloads.write_terrace(tmp_path)
    original, images = (
        multi_camera.read_terrace(data_directory),
        data_directory / "Image_subsets/C1",
    )
    expected = original.encoded_images(25)
    (images / "25.jpg").rename(images / "0025.JPG")
    for name in ("Thumbs.db", "._35.jpg", "preview.jpg"):
        (images / name).write_text("stray")
    modified = multi_camera.read_terrace(data_directory)
    assert (
        list(modified.labels) == list(original.labels) and modified.encoded_images(25) == expected
    )


def make_replacer(old, new):
    return lambda path: path.write_text(re.sub(old, new, path.read_text(), count=1))


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def duplicate_people(path):
    path.write_text(json.dumps(json.loads(path.read_text()) * 2))


LABEL_FILE, IMAGE_FILE = "annotations_positions/25.json", "Image_subsets/C2/25.jpg"
TSAI_FILE = "calibrations/terrace-tsai-c1.xml"


@pytest.mark.parametrize(
    ("file", "corrupt", "message"),
    [
        ("Image_subsets/C3", shutil.rmtree, "C3 is missing"),
        ("annotations_positions", shutil.rmtree, "annotations_positions is missing"),
        (IMAGE_FILE, lambda path: path.unlink(), "C2 has no image for frame 25"),
        (IMAGE_FILE, truncate_file, "25.jpg is not a valid"),
        (IMAGE_FILE, lambda path: path.write_bytes(b""), "25.jpg is not a valid"),
        (IMAGE_FILE, lambda path: cv2.imwrite(str(path), np.zeros((9, 8), np.uint8)), "is 8 x 9"),
        (IMAGE_FILE, lambda path: shutil.copy(path, path.with_name("025.jpg")), "the same frame"),
        (LABEL_FILE, truncate_file, "25.json is an invalid label file"),
        (LABEL_FILE, lambda path: path.write_text("{}"), "not a list"),
        (LABEL_FILE, make_replacer("positionID", "position"), "'positionID' is missing"),
        (LABEL_FILE, make_replacer("675", "1320"), "outside 0 to 1319"),
        (LABEL_FILE, make_replacer("675", "null"), "25.json is an invalid"),
        (LABEL_FILE, make_replacer("675", "67.5"), "25.json is an invalid"),
        (LABEL_FILE, make_replacer('"ymin": 20', '"ymin": null'), "25.json is an invalid"),
        (LABEL_FILE, make_replacer('"viewNum": 3', '"viewNum": 4'), "views 0 to 3"),
        (LABEL_FILE, duplicate_people, "frame 25 has a duplicate personID"),
        (TSAI_FILE, lambda path: path.unlink(), "c1.xml: no such file"),
        (TSAI_FILE, truncate_file, "c1.xml is a broken calibration"),
        (TSAI_FILE, make_replacer("kappa1", "kappa"), "it has no 'kappa1'"),
        (TSAI_FILE, make_replacer('focal="20"', 'focal="nan"'), "not a finite"),
        (TSAI_FILE, make_replacer(r'rx="\S+"', 'rx="0"'), "camera 2 .* far from their boxes"),
        (TSAI_FILE, make_replacer('focal="20"', 'focal="0"'), "must be positive"),
    ],
)
def test_invalid_terrace_error_names_the_file(tmp_path, file, corrupt, message):
    corrupt(downloads.write_terrace(tmp_path, [25, 35]) / file)
    with pytest.raises(InputError, match=message):
        multi_camera.read_terrace(tmp_path).encoded_images(25)


@pytest.fixture(scope="module")
def wildtrack_directory(tmp_path_factory):
    return downloads.write_wildtrack(tmp_path_factory.mktemp("wildtrack"))


EXTRINSIC_FILE = "calibrations/extrinsic/extr_IDIAP1.xml"
INTRINSIC_FILE = "calibrations/intrinsic_zero/intr_IDIAP1.xml"


@pytest.mark.parametrize(
    ("file", "corrupt", "message"),
    [
        (EXTRINSIC_FILE, truncate_file, "extr_IDIAP1.xml is a broken"),
        (EXTRINSIC_FILE, lambda path: path.write_text(""), "extr_IDIAP1.xml is a broken"),
        (EXTRINSIC_FILE, make_replacer("<rvec>", "<rvec>1 "), "rvec must be 3"),
        (EXTRINSIC_FILE, make_replacer(r"<rvec>\S+", "<rvec>one"), "rvec must be 3"),
        (EXTRINSIC_FILE, make_replacer("<tvec>.*</tvec>", ""), "tvec must be 3"),
        (INTRINSIC_FILE, make_replacer(r"900\.", ""), "intr_IDIAP1.xml is a broken"),
        (INTRINSIC_FILE, make_replacer(r"900\.", "0."), "positive focal"),
        ("annotations_positions/5.json", lambda path: path.unlink(), "no file for frame 5"),
    ],
)
def test_invalid_wildtrack_error_names_the_file(
    wildtrack_directory, tmp_path, file, corrupt, message
):
    corrupt(shutil.copytree(wildtrack_directory, tmp_path / "copy") / file)
    with pytest.raises(InputError, match=message):
        multi_camera.read_wildtrack(tmp_path / "copy")
