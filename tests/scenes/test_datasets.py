import dataclasses
from fractions import Fraction

import numpy as np
import pytest
import yaml

from mvbev.scenes.datasets import read_aerial_scene, read_camera_scene
from mvbev.scenes.scene import read_scene
from tests.readers.recordings import write_images, write_video

CAMERA = {
    "source": "a.mp4",
    "K": [[40, 0, 24], [0, 40, 16], [0, 0, 1]],
    "rvec": [2, 0, 0],
    "tvec": [-2, 1, 5],
}
VARIABLE_TIMES = np.r_[np.arange(30) / 10, 3 + np.arange(30) / 4]
LABELLED_FRAMES = (0, 1, 2, 20, 40, 45, 50, 59)


def write_scene(directory, is_aerial, **changes):
    header, row = ("left,top,width,height", "5,5,9,9") if is_aerial else ("x,y", "2,2")
    rows = [f"frame,id,{header}", *(f"{frame},1,{row}" for frame in LABELLED_FRAMES)]
    (directory / "labels.csv").write_text("\n".join(rows))
    scene = {"source": "a.mp4", "gsd": 0.25}
    scene = scene if is_aerial else {"area": {"x": [0, 4], "y": [0, 4]}, "cameras": [CAMERA]}
    path = directory / "scene.yaml"
    path.write_text(yaml.safe_dump(scene | {"labels": "labels.csv"} | changes))
    return path


def test_times_come_from_time_stamps(tmp_path):
    write_video(tmp_path / "a.mp4", times=VARIABLE_TIMES)
    recording = read_camera_scene(write_scene(tmp_path, False), 0.2)
    assert recording.get_time(59) == pytest.approx(VARIABLE_TIMES[59])
    shots = read_aerial_scene(write_scene(tmp_path, True), 0.2).shots
    assert [shot.time for shot in shots] == pytest.approx([VARIABLE_TIMES[x.frame] for x in shots])


@pytest.mark.parametrize(
    ("read", "expected"),
    [(read_camera_scene, "dc239b8f6de33f26"), (read_aerial_scene, "f6188a9e4b492860")],
)
def test_portable_fingerprint_is_the_one_in_version_1_workdirs(tmp_path, read, expected):
    write_video(tmp_path / "a.mp4", fps=Fraction(30000, 1001))
    dataset = read(write_scene(tmp_path, read is read_aerial_scene), 0.2)
    # The file's size depends on the encoder's version.
    assert dataclasses.replace(dataset, image_files=()).get_fingerprint(portable=True) == expected


def test_prepared_flights_depend_on_split_and_on_empty_labels(tmp_path):
    write_images(tmp_path / "images", [f"{name}.png" for name in "abcde"])
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/a.txt").write_text("0 .5 .5 .2 .2")
    path = write_scene(tmp_path, True, source="images", labels="texts")
    variants = [read_aerial_scene(path, test_fraction) for test_fraction in (0, 0.2, 1)]
    *shots, last = variants[0].shots
    variants.append(dataclasses.replace(variants[0], shots=(*shots, last._replace(labels=None))))
    assert len({flights.get_fingerprint(portable=False) for flights in variants}) == 4


def test_prepared_recording_depends_on_times(tmp_path):
    write_video(tmp_path / "a.mp4")
    recording = read_camera_scene(write_scene(tmp_path, False), 0.2)
    slower = dataclasses.replace(recording, times={x: x / 5 for x in recording.labels})
    assert slower.get_fingerprint(portable=False) != recording.get_fingerprint(portable=False)


@pytest.mark.parametrize("width", [48, 64])
def test_non_square_pixels_are_read_at_the_calibrated_size(tmp_path, width):
    write_video(tmp_path / "a.mp4", 2, sample_aspect_ratio=Fraction(4, 3))
    camera = CAMERA | {"K": [[40, 0, width / 2], [0, 40, 16], [0, 0, 1]]}
    (source,) = read_scene(write_scene(tmp_path, False, cameras=[camera])).sources
    assert source.video.size == source.camera.size == (width, 32)


@pytest.mark.parametrize(("source", "stem"), [("a.mp4", "a_11"), ("images", "10")])
def test_ultralytics_export_with_confidences_yields_training_labels(tmp_path, source, stem):
    write_video(tmp_path / "a.mp4")
    write_images(tmp_path / "images", [f"{number}.png" for number in range(12)])
    (tmp_path / "predict/labels").mkdir(parents=True)
    (tmp_path / f"predict/labels/{stem}.txt").write_text("2 0.5 0.5 0.25 0.5 0.87")
    path = write_scene(tmp_path, True, source=source, labels="predict", gsd=0.28)
    (shot,) = (x for x in read_aerial_scene(path, 0).shots if x.labels and len(x.labels.ids))
    assert shot.frame == 10
    np.testing.assert_allclose(shot.labels.boxes, [[35.5, 15.5, 24, 32]], atol=1)
    assert source == "images" or shot.time == 1
