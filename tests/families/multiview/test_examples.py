import grain
import jax
import numpy as np
import pytest

from mvbev.datasets.rendered_scenes import make_demo_scene
from mvbev.families.multiview.examples import ExampleMaker, zoom_and_crop
from mvbev.geometry.cameras import make_pixel_grid
from mvbev.readers.images import decode_image
from mvbev.records import UNCERTAIN_ID, Step
from mvbev.training.config import load_config
from mvbev.training.task import split_validation, stream_examples
from tests.sites import ROOM

SCENE = make_demo_scene(step_count=8)


def load_step(frame):
    images = tuple(decode_image(image, "rendered") for image in SCENE.encoded_images(frame))
    return Step(frame, frame / SCENE.fps, images, SCENE.cameras, SCENE.labels[frame])


@pytest.mark.parametrize("size", [(96, 64), (400, 240)])
@pytest.mark.parametrize("seed", range(6))
def test_zoom_and_crop_transforms_image_camera_and_labels_consistently(seed, size):
    camera, point = SCENE.cameras[0], np.array([[4.5, 3, 0.6]])
    pixel = camera.project(point)[0]
    spot = np.exp(-((make_pixel_grid(*camera.size) - pixel) ** 2).sum(-1) / 72)
    image = np.stack([255 * spot, 0 * spot + 255, 0 * spot], -1).astype(np.uint8)
    rng = np.random.default_rng(seed)
    image, camera, pixel = zoom_and_crop(image, camera, pixel, size, (0.8, 1.2), rng)
    grid = make_pixel_grid(*size)
    centroid = np.average(grid.reshape(-1, 2), axis=0, weights=image[..., 0].ravel())
    np.testing.assert_allclose([pixel[0], camera.project(point)[0][0]], [centroid] * 2, atol=0.05)
    np.testing.assert_array_equal(camera.contains(grid), image[..., 1] > 0)


@pytest.mark.parametrize("seed", range(4))
def test_ground_targets_project_onto_image_targets(seed):
    maker = ExampleMaker.create(load_config("dir"), SCENE, [0, 1])
    views, targets = maker(load_step(seed), np.random.default_rng(seed))
    metres = maker.grid.metres_from_cells(targets.ground_centres)
    for view, is_visible in enumerate(targets.in_image):
        camera = jax.tree.map(lambda x, view=view: x[view], views.cameras).rescale(np.full(2, 0.25))
        hips = camera.project(np.c_[metres, np.full(len(metres), 0.88)])[0]
        assert is_visible.sum() >= 4
        errors = hips[is_visible] - targets.image_centres[view, is_visible]  # body sizes vary
        assert np.abs(errors).max() < 1 and np.abs(errors[:, 0].mean()) < 0.25


def test_examples_differ_and_depend_only_on_seed_and_index():
    steps = grain.MapDataset.range(3).map(load_step)

    def load_images(indices, seed):
        config = load_config("dir", {"seed": seed})
        stream = stream_examples(steps, ExampleMaker.create(config, SCENE, [0]), config)
        return {index: stream[index][0].images.tobytes() for index in indices}

    in_order = load_images(range(8), "0")
    assert len(set(in_order.values())) == 8
    assert in_order == load_images(range(7, -1, -1), "0") != load_images(range(8), "1")


def test_validation_is_the_end_of_the_training_split():
    assert split_validation(SCENE.frames("train"), 0.2) == ([0, 1, 2, 3], [4, 5])
    assert split_validation(SCENE.frames("train"), 0) == ([0, 1, 2, 3, 4, 5], [])


@pytest.mark.parametrize("seed", range(6))
def test_targets_match_projections_under_rig_motion_and_mirroring(seed):
    images = tuple(decode_image(image, "") for image in ROOM.encoded_images(0))
    labels = ROOM.labels[0]._replace(ids=np.r_[UNCERTAIN_ID, ROOM.labels[0].ids[1:]])
    maker = ExampleMaker.create(load_config("multiview", {"view_dropout": 0}), ROOM, [0])
    views, targets = maker(Step(0, 0, images, ROOM.cameras, labels), np.random.default_rng(seed))
    positions = maker.grid.metres_from_cells(targets.ground_centres)
    for view, (centres, is_visible) in enumerate(
        zip(targets.image_centres, targets.in_image, strict=True)
    ):
        camera = jax.tree.map(lambda field, view=view: field[view], views.cameras)
        pixels = camera.project_unbounded(np.c_[positions, np.full(len(positions), 0.87)])[0]
        assert np.median(np.abs(pixels - (8 * centres + 3.5))[is_visible]) < 2
    x, y = (
        np.rint(targets.ground_centres)
        .astype(int)
        .clip(0, (maker.grid.columns - 1, maker.grid.rows - 1))
        .T
    )
    assert not targets.on_ground[0] and not targets.labelled[y[0], x[0]]
    assert targets.labelled[y, x][targets.on_ground].mean() > 0.6
    assert 0.75 < targets.labelled.sum() * maker.grid.cell**2 / ROOM.area.extent.prod() < 1
