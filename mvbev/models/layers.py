"""Basic layers: convolution, normalization, MLP, prediction head and upsampling."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from mvbev.models.convolution import convolve


def get_feature_dtype() -> DTypeLike:
    """Returns bfloat16 on accelerators, else float32. `jax_default_matmul_precision` overrides.

    It applies to feature maps only: weights, geometry and losses are always float32.
    """
    default = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    precision = jax.config.jax_default_matmul_precision or default  # type: ignore[attr-defined]
    return jnp.bfloat16 if precision == "bfloat16" else jnp.float32


class Conv(nn.Module):
    channels: int
    size: int
    stride: int = 1
    bias: float | None = None  # the initial value, or None for no bias
    xla_gradient: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h2 w2 channels"]:
        shape = (self.size, self.size, x.shape[-1], self.channels)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        x, kernel = x.astype(get_feature_dtype()), kernel.astype(get_feature_dtype())
        x = convolve(x, kernel, self.stride, self.xla_gradient)
        if self.bias is None:
            return x
        bias = self.param("bias", nn.initializers.constant(self.bias), shape[-1:])
        return x + bias.astype(x.dtype)


def make_instance_norm(name: str) -> nn.Module:
    return nn.InstanceNorm(epsilon=1e-5, dtype=get_feature_dtype(), name=name)


def make_channel_norm(name: str) -> nn.Module:
    """Returns a layer norm over channels, so that each cell is normalized independently."""
    return nn.LayerNorm(epsilon=1e-5, dtype=get_feature_dtype(), name=name)


class MLP(nn.Module):
    """Linear layers with ReLUs between them. Its initial output is `initial_bias`."""

    hidden_widths: tuple[int, ...]
    output_count: int
    initial_bias: tuple[float, ...] | float = 0.0

    @nn.compact
    def __call__(self, x: Float[Array, "*n c"]) -> Float[Array, "*n output_count"]:
        for index, width in enumerate(self.hidden_widths):
            x = nn.relu(nn.Dense(width, name=f"layers_{index}")(x))
        return nn.Dense(
            self.output_count,
            kernel_init=nn.initializers.zeros,
            bias_init=nn.initializers.constant(jnp.asarray(self.initial_bias)),
            name=f"layers_{len(self.hidden_widths)}",
        )(x)


class Head(nn.Module):
    """3x3 convolution, instance norm, ReLU, 1x1 convolution."""

    channels: int
    output_count: int
    bias: float = 0.0

    @nn.compact
    def __call__(self, x: Float[Array, "n h w c"]) -> Float[Array, "n h w output_count"]:
        x = nn.relu(make_instance_norm("InstanceNorm_0")(Conv(self.channels, 3, name="Conv_0")(x)))
        return Conv(self.output_count, 1, bias=self.bias, name="Conv_1")(x)


class UpsampleBlock(nn.Module):
    """Upsamples `coarse` by 2, concatenates `skip` and applies a 1x1 convolution."""

    channels: int
    xla_gradient: bool = False

    @nn.compact
    def __call__(
        self, coarse: Float[Array, "n h/2 w/2 c"], skip: Float[Array, "n h w c2"]
    ) -> Float[Array, "n h w channels"]:
        # The convolution is linear, so its `coarse` term is computed before upsampling.
        x = Conv(self.channels, 1, xla_gradient=self.xla_gradient, name="Conv_0")(coarse)
        x = _upsample_axis(_upsample_axis(x, 1), 2)
        skip = Conv(self.channels, 1, bias=0, xla_gradient=self.xla_gradient, name="Conv_1")(skip)
        return x[:, : skip.shape[1], : skip.shape[2]] + skip


def _upsample_axis(x: Float[Array, "n h w c"], axis: int) -> Float[Array, "n h2 w2 c"]:
    """Upsamples `axis` bilinearly by 2. `jax.image.resize` uses matmuls, and is 10 times slower."""
    padded = jnp.pad(x, [(int(index == axis),) * 2 for index in range(4)], "edge")
    neighbours = (
        jax.lax.slice_in_dim(padded, start, start + x.shape[axis], axis=axis) for start in (0, 2)
    )
    pairs = jnp.stack([0.75 * x + 0.25 * neighbour for neighbour in neighbours], axis + 1)
    return jax.lax.collapse(pairs, axis, axis + 2)
