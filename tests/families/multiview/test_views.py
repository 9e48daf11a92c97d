import json

import numpy as np
import pytest

from mvbev.datasets.recording import Recording
from mvbev.families.multiview.examples import ExampleMaker
from mvbev.families.multiview.views import make_network_input
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area
from mvbev.records import Labels, Step
from mvbev.training.config import load_config
from mvbev.training.workdir import remove_newer_keys

CONFIG = load_config("multiview:scene")


def make_step(sizes):
    cameras = tuple(
        Camera.create([[500, 0, w / 2], [0, 500, h / 2], [0, 0, 1]], np.eye(3, 4), (w, h))
        for w, h in sizes
    )
    images = tuple(np.full((h, w, 3), 128, np.uint8) for w, h in sizes)
    labels = Labels(np.array([1]), np.ones((1, 2)), np.ones((1, len(sizes), 4)))
    return Step(0, 0, images, cameras, labels)


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("sizes", [[(360, 640)] * 2, [(360, 640), (640, 360)], [(900, 300)]])
def test_scene_preset_keeps_square_pixels(sizes, is_training):
    step = make_step(sizes)
    views = make_network_input(step, CONFIG.image_size, np.zeros(2), CONFIG.keep_aspect_ratio)
    if is_training:
        recording = Recording(step.cameras, Area((0, 4), (0, 4)), 1, {0: step.labels}, 1, list)
        shape, maker = views.images.shape, ExampleMaker.create(CONFIG, recording, [0])
        views, _ = maker(step, np.random.default_rng(0))
        assert views.images.shape == shape
    else:
        window_areas = np.diff(views.cameras.window, axis=1).prod((1, 2))
        np.testing.assert_array_equal((views.images[..., 0] > 0).sum((1, 2)), window_areas)
        np.testing.assert_allclose(window_areas, 416 * 288, rtol=0.05)
    intrinsics = np.abs(views.cameras.intrinsics)
    np.testing.assert_allclose(intrinsics[:, 0, 0], intrinsics[:, 1, 1], rtol=0.03)


@pytest.mark.parametrize(
    ("sizes", "keep_aspect_ratio"), [([(360, 288), (1920, 1080)], True), ([(360, 640)], False)]
)
def test_common_aspect_ratios_and_older_models_use_image_size(sizes, keep_aspect_ratio):
    views = make_network_input(make_step(sizes), (416, 288), np.zeros(2), keep_aspect_ratio)
    assert views.images.shape[1:3] == (288, 416)


def test_version_1_workdir_continues_to_stretch(tmp_path, caplog):
    stored_config = CONFIG.to_dict()
    del stored_config["keep_aspect_ratio"]
    assert remove_newer_keys(CONFIG, tmp_path).keep_aspect_ratio
    run = {"config": stored_config, "data": None, "fingerprint": ""}
    (tmp_path / "run.json").write_text(json.dumps(run))
    assert remove_newer_keys(CONFIG, tmp_path).to_dict() == stored_config
    assert "For keep_aspect_ratio=True, train in another --workdir" in caplog.text
