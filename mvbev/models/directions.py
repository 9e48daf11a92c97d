"""The paper's directional feature maps."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from mvbev.geometry.cameras import Camera, make_pixel_grid
from mvbev.models.layers import Conv


def ray_mask(camera: Camera, width: int, height: int) -> Float[Array, "h w 3"]:
    """Returns each pixel's unit viewing ray, in world axes."""
    return camera.compute_rays(make_pixel_grid(width, height))


def axis_mask(camera: Camera, width: int, height: int) -> Float[Array, "h w 3"]:
    """Returns the optical axis, in world axes, at each pixel."""
    return jnp.broadcast_to(camera.camera_from_world[2, :3], (height, width, 3))


MASKS = {"rays": ray_mask, "axis": axis_mask}


class DirectionalFeatures(nn.Module):
    """Concatenates each feature cell with its viewing direction in world axes, and projects it."""

    mask: str

    @nn.compact
    def __call__(
        self, features: Float[Array, "views h w c"], cameras: Camera
    ) -> Float[Array, "views h w c"]:
        _, height, width, channels = features.shape
        masks = jax.vmap(lambda camera: MASKS[self.mask](camera, width, height))(cameras)
        x = Conv(channels, 3, bias=0, name="Conv_0")(
            jnp.concatenate([features, masks.astype(features.dtype)], -1)
        )
        return Conv(channels, 1, bias=0, name="Conv_1")(nn.relu(x))
