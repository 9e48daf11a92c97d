import cv2
import jax
import numpy as np
import pytest

from mvbev.datasets.rendered_scenes import make_look_at_camera
from mvbev.families.multiview import detector as multiview_detector
from mvbev.families.multiview import network as multiview_network
from mvbev.families.multiview.lifting import TrustFusion, average_visible_views, lift_by_homography
from mvbev.families.multiview.network import (
    GroundMaps,
    MultiViewNet,
    decode_detections,
)
from mvbev.families.multiview.views import stack_views
from mvbev.geometry.cameras import stack_cameras
from mvbev.geometry.grid import Grid
from mvbev.model_file import Model
from mvbev.models.directions import axis_mask, ray_mask
from mvbev.readers.images import decode_image
from mvbev.records import Step
from mvbev.training.config import load_config
from tests.sites import ROOM

CAMERA = make_look_at_camera(np.array([0, -4, 3]), np.array([0, 0, 0]))


def test_masks_point_into_the_scene_in_world_axes():
    rays, axis = ray_mask(CAMERA, 384, 256), axis_mask(CAMERA, 384, 256)
    np.testing.assert_allclose(axis, np.broadcast_to([0, 0.8, -0.6], rays.shape), atol=1e-6)
    np.testing.assert_allclose(rays[127:129, 191:193].mean((0, 1)), [0, 0.8, -0.6], atol=1e-4)
    assert rays[128, 0, 0] < -0.5 and rays[0, 192, 2] > rays[255, 192, 2]


@pytest.mark.parametrize("directions", ["rays", "axis", "none"])
def test_parameter_shapes_are_independent_of_rig_and_grid(directions):
    network = MultiViewNet(directions, channels=8, frozen_stages=0)

    def get_parameter_shapes(view_count, size, grid):
        views = stack_views([(np.zeros((*size, 3), np.uint8), CAMERA)] * view_count, np.zeros(2))
        (ground, _), variables = jax.eval_shape(
            lambda views: network.init_with_output(jax.random.key(0), views, grid), views
        )
        assert ground.logits.shape == (grid.rows, grid.columns)
        return variables["params"]

    shapes = get_parameter_shapes(1, (36, 52), Grid(0.1, 13, 21))
    assert shapes == get_parameter_shapes(5, (64, 64), Grid(0.2, 32, 8))
    assert ("directions" in shapes["encoder"]) == (directions != "none")


def test_homography_and_visible_mean_equal_opencvs_warp():
    cameras = [make_look_at_camera(np.array([x, -4, 3]), np.array([x, 0, 0])) for x in (0, 3)]
    cameras = [camera._replace(distortion=0 * camera.distortion) for camera in cameras]
    y, x = np.mgrid[: CAMERA.size[1], : CAMERA.size[0]].astype(np.float32)
    maps, grid = np.stack([np.sin(x / 90) + y / 200, np.cos(y / 70) + x / 300]), Grid(0.25, 28, 20)
    volumes, is_visible = lift_by_homography(
        maps[..., None], stack_cameras(cameras, np.float32), grid
    )
    fused = average_visible_views(volumes, is_visible)[..., 0, 0]

    floor_from_cell = np.array([[0.25, 0, 0.125], [0, 0.25, 0.125], [0, 0, 0], [0, 0, 1]])
    warped = [
        cv2.warpPerspective(
            image,
            camera.intrinsics @ camera.camera_from_world @ floor_from_cell,
            (28, 20),
            flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR,
            borderValue=np.nan,
        )
        for image, camera in zip(maps, cameras, strict=True)
    ]
    view_counts = np.isfinite(warped).sum(0)
    is_comparable = (view_counts == is_visible.sum((0, 3))) & (view_counts > 0)
    assert {1, 2} == set(view_counts[is_comparable]) and is_comparable.mean() > 0.5
    expected = np.nansum(warped, 0) / view_counts.clip(1)
    np.testing.assert_allclose(fused[is_comparable], expected[is_comparable], atol=1e-3)


def test_sequential_encoding_equals_batched_encoding(monkeypatch):
    rng, network = np.random.default_rng(0), MultiViewNet("rays", channels=4, frozen_stages=2)
    cameras = [
        make_look_at_camera(np.array([x, -4, 3]), np.zeros(3)).rescale(np.full(2, 1 / 8))
        for x in (0, 3)
    ]
    images = rng.integers(256, size=(2, 32, 48, 3), dtype=np.uint8)
    inputs = stack_views(list(zip(images, cameras, strict=True)), np.full(2, -2)), Grid(0.2, 24, 24)
    shapes = jax.eval_shape(lambda: network.init(jax.random.key(0), *inputs))
    variables = jax.tree.map(
        lambda x: (
            rng.uniform(0.5, 1, x.shape)
            if x.ndim == 1
            else rng.normal(0, x[..., 0].size ** -0.5, x.shape)
        ),
        jax.tree.map(lambda s: np.empty(s.shape), shapes),
    )

    def compute_logits_and_gradient(variables):
        def compute_loss(variables):
            ground, image = network.apply(variables, *inputs)
            return (ground.logits**2).mean() + (image.embeddings**2).mean(), ground.logits

        gradient, logits = jax.grad(compute_loss, has_aux=True)(variables)
        return logits, gradient["params"]["encoder"]["stages"]["layer3_0"]["conv1"]["kernel"]

    # jit eliminates the unused gradients. Each lambda is traced separately.
    batched = jax.jit(lambda x: compute_logits_and_gradient(x))(variables)
    monkeypatch.setattr(multiview_network, "MAX_CPU_BATCH_PIXELS", 0)
    sequential = jax.jit(lambda x: compute_logits_and_gradient(x))(variables)
    for actual, expected in zip(sequential, batched, strict=True):
        assert np.abs(actual - expected).max() < 1e-2 * np.abs(expected).max()


def test_decoding_uses_peak_offsets_and_has_no_count_limit():
    logits, offsets = np.full((90, 120), -9.0), np.full((90, 120, 2), 9.0)
    logits[1::3, 2::3], offsets[1::3, 2::3] = 2, (0.25, -0.5)
    logits[0, 2] = 1  # above the threshold, but not a local maximum
    detections = decode_detections(
        GroundMaps(logits, offsets, np.ones((90, 120, 4))), Grid(0.1, 120, 90), 0.4
    )
    assert len(detections.scores) == 1200
    np.testing.assert_allclose(detections.places[:2], [(0.275, 0.1), (0.575, 0.1)])
    np.testing.assert_allclose(detections.embeddings, 0.5)


def test_fusion_ignores_order_and_masked_views_and_encodes_the_view_count():
    volumes = np.random.default_rng(0).normal(size=(3, 2, 2, 4, 5))
    is_visible = np.ones(volumes.shape[:-1], bool)
    expected, params = jax.jit(TrustFusion().init_with_output)(
        jax.random.key(0), volumes, is_visible
    )
    views, is_masked = [2, 0, 1, 1, 0, 2, 0], np.arange(7)[:, None, None, None] == 6
    actual = jax.jit(TrustFusion().apply)(params, volumes[views], is_visible[views] & ~is_masked)
    np.testing.assert_allclose(actual[..., :-1], expected[..., :-1], atol=1e-5)
    assert (actual[..., -1] < expected[..., -1]).all()


def test_no_detections_behind_the_only_camera(monkeypatch):
    def predict_uniform_maps(static_args, *_):
        zeros = np.zeros((1, static_args[1].rows, static_args[1].columns, 2))
        return GroundMaps(zeros[..., 0], zeros, zeros)

    monkeypatch.setattr(multiview_detector, "predict_ground_maps", predict_uniform_maps)
    model = Model(load_config("multiview", {}).to_dict(), {}, 0.4)
    detector, camera = (
        multiview_detector.MultiViewDetector(model, ROOM.area.expand(6)),
        ROOM.cameras[0],
    )
    image = decode_image(ROOM.encoded_images(0)[0], "")
    positions = next(detector.detect([Step(0, 0, (image,), (camera,))])).places
    rotation, translation = camera.camera_from_world[:, :3], camera.camera_from_world[:, 3]
    depths = (positions + (translation @ rotation)[:2]) @ rotation[2, :2]
    assert len(positions) > 500 and depths.min() > 0
