"""A 3x3 convolution with a quarter of the multiplications, the bottleneck on a CPU.

This is Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): 36 matmuls give a tile of 4 x 4 outputs.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

INPUT_TRANSFORM = np.array(
    [
        (4, 0, -5, 0, 1, 0),
        (0, -4, -4, 1, 1, 0),
        (0, 4, -4, -1, 1, 0),
        (0, -2, -1, 2, 1, 0),
        (0, 2, -1, -2, 1, 0),
        (0, 4, 0, -5, 0, 1),
    ]
)
KERNEL_TRANSFORM = (
    np.array([(6, 0, 0), (-4, -4, -4), (-4, 4, -4), (1, 2, 4), (1, -2, 4), (0, 0, 24)]) / 24
)
OUTPUT_TRANSFORM = np.array(
    [(1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1)]
)


@jax.jit
def convolve(
    x: Float[Array, "n h w c"], kernel: Float[Array, "3 3 c c2"]
) -> Float[Array, "n h w c2"]:
    return _multiply_tiles(_transform_tiles(INPUT_TRANSFORM, x), kernel, x.shape[:3])


@jax.jit
def compute_gradients(
    x: Float[Array, "n h w c"], kernel: Float[Array, "3 3 c c2"], gradient: Float[Array, "n h w c2"]
) -> tuple[Float[Array, "n h w c"], Float[Array, "3 3 c c2"]]:
    """The input's gradient is a convolution with the flipped kernel.

    The kernel's gradient is that convolution's transpose, so both use the same tiles of `gradient`.
    """
    tiles = _transform_tiles(INPUT_TRANSFORM, gradient)
    products = _transform_tiles(OUTPUT_TRANSFORM.T, x).mT @ tiles
    d_kernel = _transform_taps(KERNEL_TRANSFORM.T[::-1], products.reshape(6, 6, *kernel.shape[2:]))
    d_x = _multiply_tiles(tiles, kernel[::-1, ::-1].mT, x.shape[:3])
    return d_x, d_kernel


def _transform_tiles(matrix: np.ndarray, x: Float[Array, "n h w c"]) -> Float[Array, "36 tiles c"]:
    """Tiles start every 4 pixels. With 6 columns in `matrix`, they have a margin of 1."""
    (_, height, width, _), size = x.shape, matrix.shape[1]
    padding = [(size // 2 - 2, size // 2 - 2 + -length % 4) for length in (height, width)]
    x = jax.lax.optimization_barrier(jnp.pad(x, [(0, 0), *padding, (0, 0)]))
    x = _combine_maps(matrix, [x[:, start : start + height : 4] for start in range(size)], 0)
    x = _combine_maps(matrix, [x[..., start : start + width : 4, :] for start in range(size)], 0)
    return jax.lax.collapse(jax.lax.collapse(x, 2, 5), 0, 2)


def _transform_taps(
    matrix: np.ndarray, taps: Float[Array, "k k c c2"]
) -> Float[Array, "k2 k2 c c2"]:
    """Also swaps the first two axes, as `_transform_tiles` puts the horizontal one first."""
    return _combine_maps(matrix, list(_combine_maps(matrix, list(taps), 1)), 0)


def _multiply_tiles(
    tiles: Float[Array, "36 tiles c"], kernel: Float[Array, "3 3 c c2"], shape: Sequence[int]
) -> Float[Array, "n h w c2"]:
    (batch_size, height, width), channels = shape, kernel.shape[-1]
    x = tiles @ _transform_taps(KERNEL_TRANSFORM, kernel).reshape(36, -1, channels)
    # Explicit sharding supports one split per reshape.
    x = x.reshape(6, 6, -1, channels).reshape(6, 6, batch_size, -(-height // 4), -1, channels)
    x = _combine_maps(OUTPUT_TRANSFORM, list(_combine_maps(OUTPUT_TRANSFORM, list(x), 4)), 2)
    return jax.lax.collapse(jax.lax.collapse(x, 3, 5), 1, 3)[:, :height, :width]


def _combine_maps(matrix: np.ndarray, maps: Sequence[Array], axis: int) -> Array:
    """Stacks one weighted sum of `maps` per row of `matrix`, along a new `axis`."""
    shape = np.insert(np.ones(maps[0].ndim, int), axis, -1)
    first, *rest = (
        weights.reshape(shape).astype(x.dtype) * jnp.expand_dims(x, axis)
        for weights, x in zip(matrix.T, maps, strict=True)
    )
    # Without the barrier, XLA recomputes the sums in each of their consumers.
    return jax.lax.optimization_barrier(sum(rest, first))
