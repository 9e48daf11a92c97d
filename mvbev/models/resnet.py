"""ResNet-18, -34 and -50, with their parameters named as in torchvision and timm."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.lax import slice_in_dim
from jaxtyping import Array, Float, UInt8

from mvbev.models.layers import Conv

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PADDING_COLOR = (124, 116, 104)  # IMAGENET_MEAN as uint8 RGB
BLOCK_COUNTS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3)}  # per stage


class FrozenBatchNorm(nn.Module):
    """Batch norm with constant statistics, scale and bias."""

    @nn.compact
    def __call__(self, x: Float[Array, "... c"]) -> Float[Array, "... c"]:
        ones, zeros = nn.initializers.ones, nn.initializers.zeros
        scale, bias, mean, var = (
            jax.lax.stop_gradient(self.param(name, init, x.shape[-1:]))
            for name, init in (("scale", ones), ("bias", zeros), ("mean", zeros), ("var", ones))
        )
        gain = scale * jax.lax.rsqrt(var + 1e-5)
        return (x * gain + (bias - mean * gain)).astype(x.dtype)


class Stem(nn.Module):
    """Normalizes RGB images, and computes features at stride 4."""

    @nn.compact
    def __call__(self, images: UInt8[Array, "n h w 3"]) -> Float[Array, "n h/4 w/4 64"]:
        x = (images / 255 - jnp.array(IMAGENET_MEAN)) / jnp.array(IMAGENET_STD)
        x = FrozenBatchNorm(name="bn1")(Conv(64, 7, stride=2, name="conv1")(x))
        # Equivalent to ReLU and `nn.max_pool`, which is five times slower on a CPU.
        for axis in (1, 2):
            padded = jnp.pad(x, [(int(index == axis),) * 2 for index in range(4)])
            a, b, c = (
                slice_in_dim(padded, start, start + x.shape[axis], 2, axis) for start in range(3)
            )
            x = jnp.maximum(jnp.maximum(a, b), c)
        return nn.relu(x)


class Block(nn.Module):
    layers: tuple[tuple[int, int, int], ...]  # channels, kernel size and stride of each convolution
    norm: Callable[..., nn.Module]
    xla_gradient: bool

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h2 w2 c2"]:
        y = x
        for number, layer in enumerate(self.layers, 1):
            y = Conv(*layer, xla_gradient=self.xla_gradient, name=f"conv{number}")(
                nn.relu(y) if number > 1 else y
            )
            y = self.norm(name=f"bn{number}")(y)
        if x.shape != y.shape:
            stride = max(stride for *_, stride in self.layers)
            x = Conv(y.shape[-1], 1, stride, xla_gradient=self.xla_gradient, name="downsample_0")(x)
            x = self.norm(name="downsample_1")(x)
        return nn.relu(x + y)


class Stages(nn.Module):
    """The residual stages. The first keeps the resolution, and each later one halves it."""

    norm: Callable[..., nn.Module] = FrozenBatchNorm
    frozen_stages: int = 0  # the gradient stops at the output of this stage
    depth: int = 18
    xla_gradient: bool = False
    stage_count: int | None = None  # by default 3, or all 4 of ResNet-50

    @nn.compact
    def __call__(self, x: Float[Array, "n h w 64"]) -> list[Float[Array, "n _h _w _c"]]:
        outputs, stage_count = [], self.stage_count or 3 + (self.depth == 50)
        for stage, block_count in enumerate(BLOCK_COUNTS[self.depth][:stage_count], 1):
            for index in range(block_count):
                channels, stride = 32 * 2**stage, 2 if stage > 1 and index == 0 else 1
                layers = (
                    ((channels, 3, stride), (channels, 3, 1))
                    if self.depth < 50
                    else ((channels, 1, 1), (channels, 3, stride), (4 * channels, 1, 1))
                )
                x = Block(layers, self.norm, self.xla_gradient, name=f"layer{stage}_{index}")(x)
            if stage <= self.frozen_stages:
                x = jax.lax.stop_gradient(x)
            outputs.append(x)
        return outputs
