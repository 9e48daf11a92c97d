import functools

import jax
import numpy as np
import pytest
from scipy.signal import correlate

from mvbev.models import winograd
from mvbev.models.convolution import convolve


@pytest.mark.parametrize(
    ("size", "stride", "channels"),
    [(1, 1, 2), (1, 2, 2), (3, 1, 2), (3, 2, 2), (7, 2, 2), (3, 1, 32), (3, 2, 32)],
)
def test_batched_gradients_equal_xla(size, stride, channels, monkeypatch):
    monkeypatch.setattr("mvbev.models.convolution.MIN_WINOGRAD_MULTIPLICATIONS", 0)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 3, 41, 38, channels))
    kernel = rng.normal(size=(size, size, channels, channels + 3))

    def convolve_reference(x, kernel, stride):
        layout, padding = ("NHWC", "HWIO", "NHWC"), [(size // 2, size // 2)] * 2
        return jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), padding, None, None, layout
        )

    def compute_gradients(convolution):
        def compute_loss(x, kernel):
            return (jax.vmap(lambda example: convolution(example, kernel, stride))(x) ** 2).sum()

        return jax.jit(jax.grad(compute_loss, (0, 1)))(x, kernel)

    expected_gradients = compute_gradients(convolve_reference)
    for xla_gradient in (False, True):
        gradients = compute_gradients(functools.partial(convolve, xla_gradient=xla_gradient))
        for actual, expected in zip(gradients, expected_gradients, strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


def test_gradients_are_right_in_every_order_of_grad_and_vmap(monkeypatch):
    monkeypatch.setattr("mvbev.models.convolution.MIN_WINOGRAD_MULTIPLICATIONS", 0)
    rng = np.random.default_rng(0)
    x, kernels = rng.normal(size=(2, 1, 6, 5, 32)), rng.normal(size=(2, 3, 3, 32, 32))

    def compute_gradients(convolution):
        def compute_loss(kernel, example):
            return (convolution(example, kernel) ** 2).sum()

        return [
            jax.grad(compute_loss)(kernels[0], x[0]),
            jax.vmap(jax.grad(compute_loss), (None, 0))(kernels[0], x),
            jax.grad(lambda kernels: jax.vmap(compute_loss)(kernels, x).sum())(kernels),
        ]

    reference = functools.partial(
        jax.lax.conv_general_dilated,
        window_strides=(1, 1),
        padding="SAME",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    for actual, expected in zip(
        jax.jit(lambda: compute_gradients(functools.partial(convolve, stride=1)))(),
        jax.jit(lambda: compute_gradients(reference))(),
        strict=True,
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("height", [1, 2, 3, 4, 9])
def test_winograd_equals_scipy_correlate(height):
    rng = np.random.default_rng(height)
    x, kernel = rng.normal(size=(height, 5, 3)), rng.normal(size=(3, 3, 3))
    expected = correlate(np.pad(x, [(1, 1), (1, 1), (0, 0)]), kernel, "valid")
    np.testing.assert_allclose(
        winograd.convolve(x[None], kernel[..., None])[0], expected, atol=1e-4
    )
