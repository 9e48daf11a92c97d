import jax
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from mvbev.datasets.rendered_scenes import make_look_at_camera
from mvbev.geometry.grid import Grid
from mvbev.models import sampling
from mvbev.models.pulling import pull
from mvbev.models.sampling import sum_bilinear_samples


def sample_inputs(point_count):
    rng = np.random.default_rng(point_count)
    shapes = (3, 6, 9, 4), (3, point_count), (point_count, 4)
    maps, weights, cotangent = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    coordinates = rng.uniform(-2, (10, 7), (3, point_count, 2)).astype(np.float32)
    return (maps, coordinates, weights), cotangent


def sample_with_scipy(image, points):
    channels = np.moveaxis(image, -1, 0)
    return np.stack(
        [map_coordinates(c, points.T[::-1], order=1, mode="grid-constant") for c in channels], -1
    )


def test_batched_samples_equal_scipy():
    (maps, points, weights), _ = sample_inputs(100)
    expected = sum(
        w[:, None] * sample_with_scipy(m, p) for m, p, w in zip(maps, points, weights, strict=True)
    )
    batched = jax.jit(jax.vmap(sum_bilinear_samples, (0, None, None)))(
        np.stack([maps, -maps]), points, weights
    )
    np.testing.assert_allclose(batched, [expected, -expected], atol=1e-5)


@pytest.mark.parametrize("points", [5, 128, 150])
def test_custom_vjp_equals_autodiff(points, monkeypatch):
    inputs, cotangent = sample_inputs(points)

    def compute_gradients():  # a new lambda, so that each call traces `_sum_rows` again
        return jax.jit(lambda *x: jax.vjp(sum_bilinear_samples, *x)[1](cotangent))(*inputs)

    gradients = compute_gradients()
    monkeypatch.setattr(sampling, "_sum_rows", sampling._sum_rows.fun)  # removes the custom VJP
    for actual, expected in zip(gradients, compute_gradients(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.torch
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_samples_and_gradients_equal_torch_grid_sample(monkeypatch, backend):
    import torch

    monkeypatch.setattr(jax, "default_backend", lambda: backend)  # selects the scatter's chunk size
    inputs, cotangent = sample_inputs(150)
    maps, points, weights = tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    grid = (points[:, None] + 0.5) / torch.tensor([9, 6]) * 2 - 1
    samples = torch.nn.functional.grid_sample(maps.permute(0, 3, 1, 2), grid, align_corners=False)
    expected = (samples[:, :, 0] * weights[:, None]).sum(0).T
    expected.backward(torch.tensor(cotangent))

    actual, backward = jax.vjp(sum_bilinear_samples, *inputs)
    np.testing.assert_allclose(actual, expected.detach(), atol=1e-4)
    for gradient, tensor in zip(backward(cotangent), tensors, strict=True):
        np.testing.assert_allclose(gradient, tensor.grad, atol=1e-4)


def test_pull_averages_visible_samples_over_all_views():
    grid = Grid(1.0, columns=9, rows=7)
    camera_positions = [(4, 3, 1.2), (-3, -2, 3)]  # the first has voxels behind it
    cameras = [
        make_look_at_camera(np.array(p), np.array([8, 4, 0])).rescale(np.full(2, 1 / 16))
        for p in camera_positions
    ]
    features = np.random.default_rng(0).normal(size=(2, 16, 24, 3)).astype(np.float32)
    expected = 0
    for camera, image in zip(cameras, features, strict=True):
        pixels, in_view = camera.project(grid.voxels().reshape(-1, 3))
        assert 0 < in_view.mean() < 1
        expected += sample_with_scipy(image, pixels) * in_view[:, None] / 2
    volume = pull(features, jax.tree.map(lambda *x: np.stack(x), *cameras), grid)
    np.testing.assert_allclose(volume, expected.reshape(7, 9, 4, 3), atol=1e-4)


def test_bfloat16_gradients_accumulate_in_float32():
    def sum_samples(maps):
        return sum_bilinear_samples(
            maps, np.zeros((1, 2000, 2), np.float32), np.ones((1, 2000), np.float32)
        )

    gradient = jax.jit(jax.grad(lambda x: sum_samples(x).astype(float).sum()))(
        jax.numpy.ones((1, 2, 2, 1), "bfloat16")
    )
    assert gradient.dtype == "bfloat16" and gradient[0, 0, 0, 0] == 2000
