import dataclasses

import numpy as np
import pytest

from mvbev.components import COMPONENTS
from mvbev.configs import multiview
from mvbev.families.multiview.detector import MultiViewDetector
from mvbev.geometry.grid import Area
from mvbev.model_file import Model
from mvbev.pipeline import cache
from mvbev.pipeline.cache import DetectionCache
from mvbev.readers import cache_file
from mvbev.records import Detections

CONFIG = {"family": "aerial", "tracker": "ours", "eval_cameras": [], "model": {"width": 8}}
MODEL = Model(CONFIG, {"layer": {"kernel": np.ones(3, np.float32)}}, 0.5)
STEPS = [
    Detections(np.zeros((0, 4)), np.zeros(0), np.zeros((0, 2))),
    Detections(np.ones((1, 4)), np.ones(1) / 3, np.eye(1, 2), camera_motion=np.eye(2, 3)),
]


def load_detections(directory, model=MODEL, fingerprint="data", sequence="a", min_score=0.1):
    return DetectionCache(directory, model, fingerprint).load_detections(sequence, min_score)


def save_detections(directory):
    DetectionCache(directory, MODEL, "data").save_detections("a", 0.1, STEPS)


def test_other_tracker_settings_get_the_same_detections(tmp_path):
    save_detections(tmp_path)
    changes = {"tracker": "paper", "threshold": 0.7, "tracker_options": {"motion": {}}}
    model = dataclasses.replace(MODEL, config=CONFIG | changes, threshold=0.7)
    np.testing.assert_equal(load_detections(tmp_path, model, min_score=0.2), STEPS)


@pytest.mark.parametrize(
    "change",
    [
        {"model": dataclasses.replace(MODEL, params={"layer": {"kernel": np.zeros(3, "f")}})},
        {"model": dataclasses.replace(MODEL, config=CONFIG | {"eval_cameras": [1]})},
        {"model": dataclasses.replace(MODEL, config=CONFIG | {"model": {"width": 9}})},
        {"fingerprint": "other"},
        {"sequence": "b"},
        {"min_score": 0.09},
    ],
)
def test_other_inputs_miss_the_cache(tmp_path, change):
    save_detections(tmp_path)
    assert load_detections(tmp_path, **change) is None


def test_another_format_version_misses_the_cache(tmp_path, monkeypatch):
    save_detections(tmp_path)
    monkeypatch.setattr(cache_file, "FORMAT_VERSION", cache_file.FORMAT_VERSION + 1)
    assert load_detections(tmp_path) is None


def test_a_damaged_file_never_returns_other_detections(tmp_path):
    save_detections(tmp_path)
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    for index in range(0, len(content), 23):
        flipped = content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]
        for damaged_content in (content[:index], flipped):
            path.write_bytes(damaged_content)
            if (steps := load_detections(tmp_path)) is not None:
                np.testing.assert_equal(steps, STEPS)
    save_detections(tmp_path)
    assert load_detections(tmp_path)


def test_an_unwritable_directory_is_skipped(tmp_path):
    (tmp_path / "file").touch()
    save_detections(tmp_path / "file/cache")
    assert load_detections(tmp_path / "file/cache") is None


def test_an_edit_to_the_source_code_misses_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "PACKAGE_DIRECTORY", tmp_path)
    (tmp_path / "network.py").write_text("WIDTH = 1")
    save_detections(tmp_path)
    assert load_detections(tmp_path)
    (tmp_path / "network.py").write_text("WIDTH = 2")
    assert load_detections(tmp_path) is None


def test_a_users_detector_or_fusion_layer_is_not_cacheable(monkeypatch):
    class UserDetector(MultiViewDetector):
        pass

    def is_cacheable(detector_class, fusion):
        config = multiview.get_config().to_dict()
        config["model"]["fusion"] = fusion
        return detector_class(Model(config, {}, 0.5), Area((0, 2), (0, 2))).is_cacheable

    monkeypatch.setitem(COMPONENTS["fusion"], "user", lambda volumes, is_visible: volumes.max(0))
    assert is_cacheable(MultiViewDetector, "trust") and is_cacheable(MultiViewDetector, "")
    assert not is_cacheable(MultiViewDetector, "user") and not is_cacheable(UserDetector, "trust")
