"""The decoders' initial queries: learned, or proposed by a first stage."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float

from mvbev.families.transtrack.decoder import (
    DecoderOutput,
    Queries,
    apply_logit_deltas,
    apply_relative_deltas,
)
from mvbev.geometry.boxes import get_centres, make_boxes
from mvbev.geometry.cameras import make_pixel_grid, scale_pixels
from mvbev.models.attention import Memory, make_layer_norm
from mvbev.models.centres import HEATMAP_BIAS
from mvbev.models.layers import Conv

PROPOSAL_STRIDE = 4
ANCHOR_SIZE_PX = 32.0  # about the size of a car
PIXELS_PER_QUERY = 512  # slightly above a car's area, so that a full car park has enough queries


class Proposals(NamedTuple):
    logits: Float[Array, "n h/4 w/4"]
    boxes: Float[Array, "n h/4 w/4 4"]


class LearnedQueries(nn.Module):
    query_count: int

    @nn.compact
    def __call__(self, memory: Memory) -> tuple[Queries, None]:
        batch_size, _, width = memory.tokens.shape
        table = self.param("embedding", nn.initializers.normal(1), (self.query_count, 2 * width))
        positions, features = jnp.split(jnp.tile(table, (batch_size, 1, 1)), 2, -1)
        deltas = jnp.pad(nn.Dense(2, name="reference_points")(positions), [(0, 0), (0, 0), (0, 2)])
        half_size = jnp.array(memory.image_size) / 2
        boxes = apply_logit_deltas(
            make_boxes(half_size - 0.5, half_size), deltas, memory.image_size
        )
        return Queries(features, boxes, positions, are_points=True), None


class ProposedQueries(nn.Module):
    """Selects the top peaks of a centre heatmap. The query count is proportional to image area."""

    @nn.compact
    def __call__(self, memory: Memory) -> tuple[Queries, Proposals]:
        (batch_size, _, width), (columns, rows) = memory.tokens.shape, memory.level_sizes[0]
        fine = memory.tokens[:, : rows * columns]
        x = nn.relu(
            Conv(width // 2, 3, bias=0, xla_gradient=True, name="Conv_0")(
                fine.reshape(batch_size, rows, columns, width)
            )
        )
        # Each cell predicts 2x2 proposals, because parked cars can be under two cells apart.
        x = nn.Dense(4 * 5, kernel_init=nn.initializers.zeros, name="Dense_0")(x).reshape(
            batch_size, rows, columns, 2, 2, 5
        )
        x = x.swapaxes(2, 3).reshape(batch_size, 2 * rows, 2 * columns, 5)
        cells = scale_pixels(jnp.asarray(make_pixel_grid(2 * columns, 2 * rows)), PROPOSAL_STRIDE)
        anchors = make_boxes(cells, jnp.full_like(cells, ANCHOR_SIZE_PX))
        proposals = Proposals(x[..., 0] + HEATMAP_BIAS, apply_relative_deltas(anchors, x[..., 1:]))

        logits, boxes = jax.lax.stop_gradient(proposals)
        is_peak = logits == nn.max_pool(logits[..., None], (3, 3), padding="SAME")[..., 0]
        query_count = memory.image_size[0] * memory.image_size[1] // PIXELS_PER_QUERY
        _, top_indices = jax.lax.top_k(
            jnp.where(is_peak, logits, logits - 100).reshape(batch_size, -1), query_count
        )
        image_indices, (row, column) = (
            jnp.arange(batch_size)[:, None],
            jnp.divmod(top_indices, 2 * columns),
        )
        features = make_layer_norm("LayerNorm_0")(
            nn.Dense(width, name="Dense_1")(fine[image_indices, row // 2 * columns + column // 2])
        )
        return Queries(features, boxes[image_indices, row, column]), proposals


class ProposedTracks(nn.Module):
    """Initializes each track query at an attention-weighted mean of the current detections.

    The weights depend on appearance and relative position. Deformable attention does not learn
    displacements this large in a few thousand updates.
    """

    @nn.compact
    def __call__(
        self, previous: DecoderOutput, current: DecoderOutput
    ) -> tuple[Queries, Float[Array, "n q q+1"]]:
        """Also returns the link logits: one per current detection, and a last one for no match."""
        previous_boxes, current_boxes, score_logits = jax.lax.stop_gradient(
            (previous.boxes, current.boxes, current.logits)
        )
        previous_sizes, current_sizes = (
            previous_boxes[:, :, None, 2:],
            current_boxes[:, None, :, 2:],
        )
        displacements = (
            get_centres(current_boxes)[:, None] - get_centres(previous_boxes)[:, :, None]
        )
        displacements /= previous_sizes.max(-1)[..., None]
        distance = jnp.hypot(displacements[..., 0], displacements[..., 1])
        x, y = (displacements[..., axis] / (distance + 0.2) for axis in (0, 1))
        size_change = jnp.abs(jnp.log(current_sizes) - jnp.log(previous_sizes)).sum(-1)
        pair_features = [x, y, x * x - y * y, 2 * x * y, jnp.log1p(distance), size_change]
        weights = nn.Dense(
            len(pair_features) + 1, kernel_init=nn.initializers.zeros, name="Dense_0"
        )(previous.features)

        embed = nn.Dense(64, name="Dense_1")
        embeddings = embed(previous.features), embed(current.features)
        a, b = (v * jax.lax.rsqrt((v**2).sum(-1, keepdims=True) + 1e-6) for v in embeddings)
        logits = 10 * (a @ b.swapaxes(1, 2) - 1) + nn.log_sigmoid(score_logits)[:, None]
        logits += (
            sum(weights[..., i, None] * feature for i, feature in enumerate(pair_features))
            - distance**2
        )
        logits = jnp.concatenate([logits, weights[..., -1:] - 4], -1)

        probabilities = jax.lax.stop_gradient(nn.softmax(logits))
        initial_boxes = (
            jnp.matmul(probabilities[..., :-1], current_boxes, precision="highest")
            + probabilities[..., -1:] * previous_boxes
        )
        return Queries(previous.features, initial_boxes), logits
