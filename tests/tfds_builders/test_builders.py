import contextlib
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds

from mvbev import api
from mvbev.datasets import multi_camera
from mvbev.datasets.rendered_scenes import make_demo_scene
from mvbev.datasets.roads import make_road_scene
from mvbev.errors import InputError
from mvbev.tfds_builders import BUILDERS, Demo, Roads, base
from mvbev.training import run
from mvbev.training.config import load_config
from tests import downloads, sites


@pytest.fixture(autouse=True)
def data_root(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "root"))
    return tmp_path / "root"


@pytest.mark.parametrize("name", ["wildtrack", "multiviewx", "terrace"])
def test_steps_come_back_as_read_without_tensorflow(tmp_path, name):
    builder = BUILDERS[name](getattr(downloads, f"write_{name}")(tmp_path))
    recording, views = builder.recording, [2, 0]
    steps = list(builder.steps(list(recording.labels), views))
    assert [step.frame for step in steps] == list(recording.labels)
    for index, step in enumerate(steps):
        assert step.time == step.frame / recording.fps
        for view, image, camera in zip(views, step.images, step.cameras, strict=True):
            np.testing.assert_allclose(image[0, 0], (30 * view, 30 * index, 0), atol=2)
            np.testing.assert_equal(tuple(camera), tuple(recording.cameras[view]))
        labels = recording.labels[step.frame]
        np.testing.assert_equal(
            step.labels, labels and labels._replace(boxes=labels.boxes[:, views])
        )
    assert "tensorflow" not in sys.modules


def test_an_empty_step_differs_from_an_unlabelled_one(tmp_path):
    directory = downloads.write_terrace(tmp_path, [25, 50, 75])
    (directory / "annotations_positions/25.json").write_text("[]")
    (directory / "annotations_positions/50.json").unlink()
    empty, unlabelled = BUILDERS["terrace"](directory).steps([25, 50], [0])
    assert empty.labels.positions.shape == (0, 2) and unlabelled.labels is None


def test_the_cache_is_invalidated_by_a_changed_image_or_label(tmp_path):
    directory = downloads.write_terrace(tmp_path, [25, 50])
    BUILDERS["terrace"](directory).steps([25], [0])
    assert BUILDERS["terrace"](directory).is_prepared()

    shutil.copy(directory / "Image_subsets/C4/25.jpg", directory / "Image_subsets/C1/25.jpg")
    assert BUILDERS["terrace"](directory).steps([25], [0])[0].images[0][0, 0, 0] > 80
    (directory / "annotations_positions/25.json").write_text("[]")
    assert not len(BUILDERS["terrace"](directory).steps([25], [0])[0].labels.ids)


def test_a_copy_is_the_same_data(tmp_path):
    directory = downloads.write_terrace(tmp_path / "a", [25])
    copy = shutil.copytree(directory, tmp_path / "b")
    os.utime(copy / "Image_subsets/C1/25.jpg", (0, 0))
    a, b = (BUILDERS["terrace"](path).recording for path in (directory, copy))
    assert a.get_fingerprint(portable=True) == b.get_fingerprint(portable=True)


def test_a_failed_preparation_is_not_cached(tmp_path):
    directory = downloads.write_terrace(tmp_path, [25, 50])
    (directory / "Image_subsets/C2/50.jpg").write_text("not an image")
    for _ in range(2):
        with pytest.raises(InputError, match=r"^\S+C2/50\.jpg is not a valid"):
            BUILDERS["terrace"](directory).steps([25], [0])


def find_copies(directory):
    return [path.parents[1] for path in directory.rglob("dataset_info.json")]


def test_a_scene_has_one_private_copy_in_its_workdir(tmp_path, data_root):
    _, save_scene = sites.copy_site(tmp_path, labels="labels.csv")
    for x in (2, 3):
        (tmp_path / "labels.csv").write_text(f"frame,id,x,y\n0,1,{x},2\n1,1,{x},2\n")
        task, _ = run.open_task(load_config("multiview:scene"), save_scene(), tmp_path / "run")
        assert task.load_test_split().sequences["scene"][0].labels.positions.tolist() == [[x, 2]]
    (copy,) = find_copies(tmp_path / "run/dataset")
    assert copy.stat().st_mode & 0o077 == 0
    assert not (data_root / "scene").exists()


def test_a_scene_with_no_workdir_has_a_temporary_copy(tmp_path, monkeypatch):
    _, save_scene = sites.copy_site(tmp_path, labels="labels.csv")
    (tmp_path / "labels.csv").write_text("frame,id,x,y\n0,1,2,2\n1,1,2,2\n")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    exit_handlers = contextlib.ExitStack()
    monkeypatch.setattr(base, "atexit", types.SimpleNamespace(register=exit_handlers.callback))
    with exit_handlers:
        sequences, _ = api.load_test_split("multiview:scene", save_scene())
        assert sequences["scene"][0].frame == 1 and len(find_copies(tmp_path)) == 1
    assert not find_copies(tmp_path)


def test_a_users_reader_has_one_private_copy_for_each_data_directory(tmp_path):
    api.register_dataset("private", multi_camera.read_terrace)
    builder_class = BUILDERS.pop("private")
    first, second = (downloads.write_terrace(tmp_path / name, [25]) for name in "ab")
    for data_directory in (first, second, first):
        builder_class(data_directory, tmp_path / "tfds").steps([25], [0])
        (first / "annotations_positions/25.json").write_text("[]")
    assert [copy.stat().st_mode & 0o077 for copy in find_copies(tmp_path / "tfds")] == [0, 0]


def write_source(name, directory, monkeypatch):
    """Returns the `manual_dir` of a small dataset, or None for a built-in one."""
    directory.mkdir()
    if name == "scene":
        (directory / "labels.csv").write_text("frame,id,x,y\n0,1,2,2\n1,1,2,2\n")
        sites.copy_site(directory, labels="labels.csv", ignore={"a": [[0, 0], [1, 0], [1, 1]]})[1]()
    elif name == "own":
        monkeypatch.setitem(BUILDERS, name, None)
        api.register_dataset(name, lambda path: multi_camera.read_terrace(path))
        downloads.write_terrace(directory)
    elif name == "demo":
        monkeypatch.setattr(Demo, "render", staticmethod(lambda: make_demo_scene(4)))
    elif name == "roads":
        monkeypatch.setattr(Roads, "render", staticmethod(lambda: make_road_scene(1, 1, 2)))
    else:
        getattr(downloads, f"write_{name}")(directory)
    return directory if any(directory.iterdir()) else None


def describe_builder(builder):
    """Returns all that training and evaluation read from `builder`."""
    recording = builder.recording
    frames = recording.frames("train") + recording.frames("test")
    fingerprints = [recording.get_fingerprint(portable=portable) for portable in (False, True)]
    if isinstance(recording, api.Flights):
        steps = [step for steps in builder.sequences(frames).values() for step in steps]
        details = [(*shot[:-2], shot.encoded_image()) for shot in recording.shots]
    else:
        steps, area = builder.steps(frames, [1]), recording.area
        details = [recording.cameras, recording.labels, recording.encoded_images(frames[0])]
        details += [area, getattr(area, "ignored", None), list(map(recording.get_time, frames))]
    return [fingerprints, details, [vars(step) for step in steps]]


@pytest.mark.parametrize("name", ["terrace", "kit_ais", "demo", "roads", "scene", "own"])
def test_tfds_entry_points_prepare_a_dataset_and_open_it_without_its_source(
    tmp_path, monkeypatch, name
):
    directory = write_source(name, tmp_path / "source", monkeypatch)
    builder = pickle.loads(pickle.dumps(tfds.builder(name)))
    assert not builder.is_prepared()
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(manual_dir=directory))
    expected, example_count = describe_builder(builder), len(builder.recording.frames("test"))
    shutil.rmtree(tmp_path / "source")

    for spec in (name, f"{name}:1.0.0", f"{name}/{builder.builder_config.name}"):
        source = pickle.loads(pickle.dumps(tfds.data_source(spec, split="test")))
        assert len(source) == example_count > 0 and "boxes" in source[0]
    for reopened in (tfds.builder(name), pickle.loads(pickle.dumps(builder))):
        assert reopened.data_dir == builder.data_dir
        np.testing.assert_equal(describe_builder(reopened), expected)


@pytest.mark.parametrize("name", [*BUILDERS, "scene", "aerial_scene"])
def test_every_builder_has_its_credits_before_it_is_prepared(name):
    info = pickle.loads(pickle.dumps(tfds.builder(name))).info
    assert info.citation.startswith("@") and info.redistribution_info.license
    assert "tensorflow.org" not in info.homepage and name in repr(info)


def test_a_deleted_download_opens_its_own_copy_and_no_other(tmp_path):
    first = downloads.write_terrace(tmp_path / "first", [25])
    second = downloads.write_terrace(tmp_path / "second", [50])
    for directory in (first, second):
        BUILDERS["terrace"](directory).download_and_prepare()
        shutil.rmtree(directory)
    assert list(BUILDERS["terrace"](first).recording.labels) == [25]
    assert list(BUILDERS["terrace"]().recording.labels) == [50]
    with pytest.raises(InputError, match="absent: no such directory"):
        BUILDERS["terrace"](tmp_path / "absent")


def test_an_earlier_releases_copy_is_reused_and_gains_its_recording_file(tmp_path):
    directory = downloads.write_terrace(tmp_path / "source", [25])
    builder = BUILDERS["terrace"](directory)
    builder.download_and_prepare()
    Path(builder.data_dir, base.RECORDING_FILE).unlink()
    times = {path: path.stat().st_mtime_ns for path in Path(builder.data_dir).iterdir()}
    assert tfds.data_source("terrace", split="train")[0]["images"]["C1"].shape == (288, 360, 3)
    with pytest.raises(InputError, match="needs --data"):
        tfds.builder("terrace").steps([25], [0])
    BUILDERS["terrace"](directory).steps([25], [0])
    assert tfds.builder("terrace").steps([25], [0])[0].frame == 25
    assert times == {path: path.stat().st_mtime_ns for path in times}


def test_unprepared_data_and_other_options_are_rejected():
    with pytest.raises(InputError, match="manual_dir"):
        tfds.data_source("wildtrack", split="test")
    with pytest.raises(InputError, match="has no config abc"):
        BUILDERS["wildtrack"](config="abc")
    with pytest.raises(InputError, match="must be array_record"):
        BUILDERS["wildtrack"](file_format="tfrecord")


def test_the_demos_stored_fingerprint_is_unchanged():
    assert Demo().recording.get_fingerprint(portable=True) == "69c152ded8036f7b"


@pytest.mark.slow
def test_tfds_build_prepares_the_copy_that_training_opens(tmp_path, data_root):
    directory = downloads.write_terrace(tmp_path / "source", [25])
    flags = ["terrace", f"--manual_dir={directory}", f"--data_dir={data_root}"]
    subprocess.run([sys.executable, "-m", "mvbev.tfds_builders", *flags], check=True)
    assert BUILDERS["terrace"](directory).is_prepared()
