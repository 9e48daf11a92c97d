"""Deformable DETR's layers (Zhu et al.), with their parameters named as in `transformers`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float

from mvbev.geometry.cameras import make_pixel_grid, scale_pixels
from mvbev.geometry.oriented import make_unit_vectors
from mvbev.models.sampling import sum_table_samples

SAMPLING_POINT_COUNT = 4  # per head and level


class Memory(NamedTuple):
    """Multi-scale feature maps, flattened and concatenated."""

    tokens: Float[Array, "n tokens d"]
    level_sizes: tuple[tuple[int, int], ...]  # width and height of each map
    image_size: tuple[int, int]  # width, height


def make_layer_norm(name: str) -> nn.Module:
    return nn.LayerNorm(epsilon=1e-5, name=name)


class DeformableAttention(nn.Module):
    head_count: int

    @nn.compact
    def __call__(
        self,
        queries: Float[Array, "n q d"],
        centres: Float[Array, "n q 2"],
        sizes: Float[Array, "n q 2"] | None,
        memory: Memory,
    ) -> Float[Array, "n q d"]:
        """Samples around `centres`. Offsets are relative to `sizes`, or in cells if it is None."""
        (batch_size, query_count, width), level_sizes = queries.shape, np.array(memory.level_sizes)
        sample_count, zeros = len(level_sizes) * SAMPLING_POINT_COUNT, nn.initializers.zeros

        def initialize_offsets(*_: object) -> Array:
            """Assigns a direction to each head, and an increasing distance to its points."""
            directions = make_unit_vectors(np.arange(self.head_count) * 360 / self.head_count)
            directions /= np.abs(directions).max(1, keepdims=True)
            return jnp.asarray(
                directions[:, None] * (np.arange(sample_count) % SAMPLING_POINT_COUNT + 1)[:, None]
            ).ravel()

        output_count, shape = (
            self.head_count * sample_count,
            (batch_size, query_count, self.head_count, sample_count),
        )
        offsets = nn.Dense(
            2 * output_count,
            kernel_init=zeros,
            bias_init=initialize_offsets,
            name="sampling_offsets",
        )
        weights = nn.Dense(output_count, kernel_init=zeros, name="attention_weights")
        values = nn.Dense(width, name="value_proj")(memory.tokens)

        map_sizes = level_sizes.repeat(SAMPLING_POINT_COUNT, 0)
        scale = map_sizes / memory.image_size
        offset_unit = (
            1 if sizes is None else sizes[:, :, None, None] * scale / (2 * SAMPLING_POINT_COUNT)
        )
        points = scale_pixels(centres[:, :, None, None], scale)
        points += offsets(queries).reshape(*shape, 2) * offset_unit

        # One table holds the flattened maps of all images and heads.
        table = values.reshape(batch_size, -1, self.head_count, width // self.head_count).swapaxes(
            1, 2
        )
        first_rows = (
            np.arange(batch_size * self.head_count).reshape(batch_size, 1, -1) * table.shape[2]
        )
        level_rows = np.r_[0, level_sizes.prod(1).cumsum()[:-1]].repeat(SAMPLING_POINT_COUNT)
        sampled = sum_table_samples(
            table.reshape(-1, table.shape[-1]),
            jnp.add(level_rows[:, None], jnp.broadcast_to(first_rows, shape[:3]).ravel()),
            jnp.asarray(map_sizes),
            points.reshape(-1, sample_count, 2).swapaxes(0, 1),
            nn.softmax(weights(queries).reshape(-1, sample_count)).T,
        )
        return nn.Dense(width, name="output_proj")(sampled.reshape(queries.shape))


class Attention(nn.Module):
    head_count: int

    @nn.compact
    def __call__(
        self,
        queries: Float[Array, "n q d"],
        keys: Float[Array, "n k d"],
        values: Float[Array, "n k d"],
        distances: Float[Array, "n q k"] | None = None,
    ) -> Float[Array, "n q d"]:
        """`distances` adds a negative bias to the logits, whose slope grows with the head index."""
        q, k, v = (
            nn.Dense(x.shape[-1], name=f"{name}_proj")(x).reshape(*x.shape[:2], self.head_count, -1)
            for name, x in (("q", queries), ("k", keys), ("v", values))
        )
        slopes = np.geomspace(1, 8, self.head_count, dtype=np.float32)[:, None, None]
        bias = None if distances is None else -slopes * distances[:, None]
        attended = jax.nn.dot_product_attention(q, k, v, bias)
        return nn.Dense(queries.shape[-1], name="out_proj")(attended.reshape(queries.shape))


class EncoderLayer(nn.Module):
    head_count: int
    hidden_width: int

    @nn.compact
    def __call__(
        self, memory: Memory, positions: Float[Array, "tokens d"], centres: Float[Array, "tokens 2"]
    ) -> Memory:
        x, attend = memory.tokens, DeformableAttention(self.head_count, name="self_attn")
        x += attend(x + positions, centres[None], None, memory)
        x = apply_feed_forward(make_layer_norm("self_attn_layer_norm")(x), self.hidden_width)
        return memory._replace(tokens=x)


class DecoderLayer(nn.Module):
    head_count: int
    hidden_width: int
    is_local: bool

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "n q d"],
        positions: Float[Array, "n q d"] | float,
        centres: Float[Array, "n q 2"],
        sizes: Float[Array, "n q 2"] | None,
        memory: Memory,
    ) -> Float[Array, "n q d"]:
        distances = None
        if self.is_local and sizes is not None:
            offsets = (centres[:, None] - centres[:, :, None]) / sizes[:, :, None]
            distances = jnp.hypot(offsets[..., 0], offsets[..., 1])
        x += Attention(self.head_count, name="self_attn")(
            x + positions, x + positions, x, distances
        )
        x = make_layer_norm("self_attn_layer_norm")(x)
        attend = DeformableAttention(self.head_count, name="encoder_attn")
        x += attend(x + positions, centres, sizes, memory)
        return apply_feed_forward(make_layer_norm("encoder_attn_layer_norm")(x), self.hidden_width)


def apply_feed_forward(x: Float[Array, "n q d"], hidden_width: int) -> Float[Array, "n q d"]:
    x += nn.Dense(x.shape[-1], name="fc2")(nn.relu(nn.Dense(hidden_width, name="fc1")(x)))
    return make_layer_norm("final_layer_norm")(x)


def make_position_embedding(
    size: tuple[int, int], width: int, start: float
) -> Float[np.ndarray, "cells width"]:
    """Returns DETR's sine embedding of each cell's (y, x) + `start`, normalized by `size`."""
    angles = 2 * np.pi * ((make_pixel_grid(*size) + start) / size)[..., ::-1, None]
    angles = angles / 10_000 ** np.linspace(0, 1, width // 4, endpoint=False)
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(-1, width)
