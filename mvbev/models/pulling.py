"""3D feature pulling: each voxel averages the features at its projections into the views."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Grid
from mvbev.models.sampling import sum_bilinear_samples


@functools.partial(jax.jit, static_argnames="grid")
def pull(
    features: Float[Array, "views h w c"], cameras: Camera, grid: Grid
) -> Float[Array, "rows columns heights c"]:
    """Returns the mean volume. The stacked `cameras` project grid metres to feature cells.

    A view in which a voxel is not visible contributes zero, and still counts in the mean.
    """
    points, in_view = _project_voxels(cameras, grid)
    volume = sum_bilinear_samples(features, points, jnp.full(in_view.shape, 1 / len(features)))
    return volume.reshape(*grid.voxels().shape[:3], -1)


def pull_each(
    features: Float[Array, "views h w c"], cameras: Camera, grid: Grid
) -> tuple[Float[Array, "views rows columns heights c"], Bool[Array, "views rows columns heights"]]:
    """Returns a fusion layer's inputs: the per-view volumes and their visibility mask."""
    views = jax.tree.map(lambda x: x[:, None], (features, cameras))
    volumes = jax.vmap(lambda view: pull(*view, grid))(views)
    return volumes, _project_voxels(cameras, grid)[1].reshape(volumes.shape[:-1])


def _project_voxels(
    cameras: Camera, grid: Grid
) -> tuple[Float[Array, "views n 2"], Bool[Array, "views n"]]:
    points, in_view = jax.vmap(Camera.project, (0, None))(cameras, grid.voxels().reshape(-1, 3))
    return jnp.where(in_view[..., None], points, -2), in_view  # -2 is outside the map
