"""The programs in docs/api.md and docs/components.md."""

import dataclasses
import re
import runpy
import tarfile
from pathlib import Path

import numpy as np
import pytest

from mvbev import api
from mvbev.components import COMPONENTS
from mvbev.configs import dir
from mvbev.datasets.roads import make_road_scene
from mvbev.readers.track_files import write_tracks
from mvbev.tfds_builders import BUILDERS
from mvbev.training.config import flatten_config, load_config
from mvbev.training.task import Task
from tests import tiny

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
TINY_SETTINGS = tiny.SHARED | tiny.ROOM | {"validation_share": 0}


@pytest.fixture(autouse=True)
def write_documented_programs(tmp_path, monkeypatch):
    text = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("api", "components"))
    for code, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", text, re.S):
        (tmp_path / name).write_text(code)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def low_threshold(monkeypatch):
    """Makes a barely trained network detect something."""
    monkeypatch.setattr(Task, "default_threshold", 0.05)


def test_config_files_bring_their_own_components(low_threshold, monkeypatch):
    """One run has all the files' components, because compiling takes most of the time."""
    for kind, table in COMPONENTS.items():
        monkeypatch.setitem(COMPONENTS, kind, dict(table))
    base, settings = flatten_config(load_config("dir")), dict(TINY_SETTINGS)
    for name in ("encoder", "lifting", "loss", "augmentation", "optimizer", "weighted"):
        assert len(Path(f"{name}.py").read_text().splitlines()) < 25
        config = flatten_config(load_config(f"{name}.py"))
        settings |= {k: x for k, x in config.items() if x != base.get(k) and "hashes" not in k}
    result = api.train(dir.get_config("room"), settings, data=ROOT)
    model = api.load_model(result.workdir)
    assert result.workdir == Path("runs/weighted_room")
    assert model.threshold == Task.default_threshold  # there are no validation steps
    assert model.config["code_hashes"].keys() == COMPONENTS.keys()
    assert model.params["fuse"]["Dense_0"]["kernel"].shape == (8, 1)
    assert model.params["encoder"]["image_encoder"]["Dense_2"]["kernel"].shape == (256, 1)
    assert model.params["decoder"]["Head_0"]["Conv_0"]["kernel"].shape[2] == 8  # one height
    log = next((result.workdir / "logs").iterdir()).read_bytes()
    assert b"train/count" in log and b"image_encoder/gate" in log

    sequences, area = api.load_test_split("dir:room", ROOT)
    changed = api.load_model(result.workdir)
    changed.params["fuse"]["Dense_0"]["kernel"] *= -50
    scores, changed_scores = (
        api.LiveTracker(variant, area).update(sequences["room"][0]).columns["score"]
        for variant in (model, changed)
    )
    assert scores.sum() != pytest.approx(changed_scores.sum())

    del COMPONENTS["fusion"]["weighted"]
    with pytest.raises(api.InputError, match="'weighted', and a model file contains no code"):
        api.LiveTracker(model, api.Area((0, 1), (0, 1)))
    assert api.evaluate("weighted.py:room").scores == result.scores
    assert result.scores["overall"]["tp"] > 0
    Path("weighted.py").write_text(Path("weighted.py").read_text().replace("100", "10"))
    with pytest.raises(api.InputError, match="the code of its fusion has been edited"):
        api.evaluate("weighted.py:room")


def test_the_exported_network_detects_as_the_model_does(tmp_path):
    with tarfile.open(ROOT / "tests/stored/v1_room.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    model = dataclasses.replace(
        api.load_model(next(tmp_path.rglob("model.safetensors"))), threshold=0.01
    )
    Path("runs/dir_demo").mkdir(parents=True)
    model.save(Path("runs/dir_demo/model.safetensors"))
    namespace = runpy.run_path("export.py")
    steps = [namespace["sequences"]["demo"][0]]
    ((_, detections, _),) = api.LiveTracker(model, namespace["area"]).run(steps)
    assert len(detections.places) and namespace["shapes"]["params"].keys() == model.params.keys()
    np.testing.assert_allclose(namespace["positions"], detections.places, atol=1e-4)


def test_a_config_brings_its_own_reader():
    sequences = {}
    for shot in make_road_scene(1, 1, frame_count=3).shots:
        directory = Path("data", shot.split, shot.sequence)
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"{shot.frame}.jpg").write_bytes(shot.encoded_image())
        sequences.setdefault(directory, {})[shot.frame] = shot.labels.rows()
    for directory, frames in sequences.items():
        write_tracks(directory / "labels.csv", api.Tracks.from_frames(frames))
    scores = api.train("own_data.py", tiny.SHARED | tiny.CROSSING, data="data").scores
    sequence_scores = scores["sequences"]["roads02"]
    assert sequence_scores["tp"] + sequence_scores["fn"] == sum(
        len(rows["ids"]) for rows in frames.values()
    )
    del BUILDERS["own_data"]


@pytest.mark.long
def test_the_live_loop_scores_as_the_run_does(monkeypatch, low_threshold):
    train = api.train
    monkeypatch.setattr(
        api, "train", lambda config, _, **paths: train(config, TINY_SETTINGS, **paths)
    )
    namespace = runpy.run_path("live.py")
    scores = api.score_tracks(namespace["labels"], namespace["tracks"])
    expected = namespace["result"].scores["overall"]
    for key in ("tp", "fp", "fn", "id_switches", "idf1"):
        assert scores[key] == pytest.approx(expected[key], rel=0.01) and scores[key] > 0
    assert np.std(namespace["image"]) > 20
