"""Centre heatmaps: target construction and peak extraction."""

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int

from mvbev.geometry.cameras import make_pixel_grid

HEATMAP_BIAS = -2.19  # the logit of an initial score of 0.1
TARGET_STD_CELLS = 1.5


def find_nearest_cells(centres: Float[Array, "n 2"], shape: tuple[int, ...]) -> Int[Array, "n 2"]:
    """Returns the (x, y) cell of each centre, clipped to a map of `shape`: rows, columns."""
    return jnp.floor(centres + 0.5).astype(int).clip(0, jnp.array([shape[1], shape[0]]) - 1)


def gather_at_centres(
    values: Float[Array, "h w c"], centres: Float[Array, "n 2"]
) -> Float[Array, "n c"]:
    x, y = find_nearest_cells(centres, values.shape).T
    return values[y, x]


def make_target_heatmap(
    centres: Float[Array, "n 2"], present: Bool[Array, "n"], shape: tuple[int, ...]
) -> Float[Array, "h w"]:
    """Returns the maximum of Gaussians that are exactly 1 at each `present` centre's cell."""
    offsets = (
        make_pixel_grid(shape[1], shape[0]) - find_nearest_cells(centres, shape)[:, None, None]
    )
    squared = jnp.where(
        present[:, None, None], offsets[..., 0] ** 2 + offsets[..., 1] ** 2, jnp.inf
    )
    return jnp.exp(-squared.min(0) / (2 * TARGET_STD_CELLS**2))


def sow_heatmaps(
    module: nn.Module, name: str, logits: Float[Array, "h w"], target: Float[Array, "h w"]
) -> None:
    """Records a predicted heatmap beside its target, for the training log."""
    divider = jnp.full((len(target), 1), 0.5)
    module.sow("images", name, jnp.hstack([nn.sigmoid(logits), divider, target]))


def find_peaks(
    heatmap: Float[np.ndarray, "h w"], threshold: float
) -> tuple[Int[np.ndarray, "n"], ...]:
    """Returns rows and columns of the 3x3 maxima. Runs on the host, so their count is unbounded."""
    # Few cells reach the threshold, so this is several times as fast as a maximum filter.
    y, x = np.divmod(np.flatnonzero(heatmap >= threshold), heatmap.shape[1])
    rows, columns = (
        (index[:, None] + (-1, 0, 1)).clip(0, length - 1)
        for index, length in zip((y, x), heatmap.shape, strict=True)
    )
    is_peak = heatmap[y, x] == heatmap[rows[:, :, None], columns[:, None]].max((1, 2))
    return y[is_peak], x[is_peak]
