"""The packaged liftings, from image features to voxels, and fusions of the views' voxels."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Bool, Float

from mvbev.components import register_component
from mvbev.errors import InputError
from mvbev.geometry.cameras import Array, Camera
from mvbev.geometry.grid import HEIGHTS, Grid
from mvbev.models.layers import Conv
from mvbev.models.pulling import pull, pull_each

Features = Float[Array, "views h w c"]
Volumes = Float[Array, "views rows columns heights c"]
Visibility = Bool[Array, "views rows columns heights"]


def lift_by_pulling(
    features: Features,
    cameras: Camera,
    grid: Grid,
    heights: Sequence[float] = HEIGHTS,
    is_averaged: bool = False,
) -> tuple[Volumes, Visibility | None]:
    """If the views are then averaged, returns their mean as one view, which saves memory."""
    if not isinstance(heights, tuple | list) or {*map(type, heights)} - {int, float} or not heights:
        raise InputError(f"heights is {heights!r}, and must be metres such as (0.5, 1.5).")
    arguments = features, cameras, dataclasses.replace(grid, heights=tuple(heights))
    return (pull(*arguments)[None], None) if is_averaged else pull_each(*arguments)


def lift_by_homography(
    features: Features, cameras: Camera, grid: Grid, is_averaged: bool = False
) -> tuple[Volumes, Visibility | None]:
    """MVDet's lifting (Hou et al.): warping onto the ground plane equals pulling at height 0."""
    return lift_by_pulling(features, cameras, grid, (0.0,), is_averaged)


def average_visible_views(
    volumes: Volumes, is_visible: Visibility
) -> Float[Array, "rows columns heights c"]:
    # The built-in `sum` adds slices: on a CPU, a reduction over axis 0 is slower.
    return sum(volumes) / is_visible.sum(0).clip(1)[..., None].astype(volumes.dtype)


class TrustFusion(nn.Module):
    """Replaces the mean over views by a mean with a learned weight per view and voxel column.

    The weights are normalized over the views, so the result is independent of their number and
    order. The last channel encodes the view count, because one view cannot resolve depth.
    """

    @nn.compact
    def __call__(
        self, volumes: Volumes, is_visible: Visibility
    ) -> Float[Array, "rows columns 1 c2"]:
        x = nn.relu(
            Conv(2 * volumes.shape[-1], 1, bias=0, name="Conv_0")(
                volumes.reshape(*is_visible.shape[:3], -1)
            )
        )
        logits = Conv(1, 1, bias=0, name="Conv_1")(x).astype(float).clip(-8, 8)
        coverage = is_visible.mean(-1, keepdims=True)
        weights = jnp.exp(logits) * coverage
        mean = sum(weights * x) / jnp.maximum(sum(weights), 1e-6)
        return jnp.concatenate([mean, 4 / (1 + sum(coverage))], -1)[:, :, None]


register_component("lifting", "pull", lift_by_pulling)
register_component("lifting", "homography", lift_by_homography)
register_component("fusion", "visible_mean", average_visible_views)
register_component("fusion", "trust", TrustFusion)
