"""The decoder and its heads, which refine queries into scores, boxes and orientations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax.scipy.special import logit
from jaxtyping import Array, Float

from mvbev.geometry.boxes import get_centres, make_boxes
from mvbev.geometry.oriented import compute_headings, make_unit_vectors
from mvbev.models.attention import DecoderLayer, Memory
from mvbev.models.layers import MLP

SCORE_BIAS = -4.6  # the logit of an initial score of 0.01
POINT_BOX_BIAS = (0.0, 0.0, -2.0, -2.0)  # a point's initial box has 0.12 of the image's sides

ANGLE_VARIANTS = ("none", "regression", "ce", "focal")
SECTOR_COUNT = 16


class Queries(NamedTuple):
    features: Float[Array, "n q d"]
    boxes: Float[Array, "n q 4"]
    positions: Float[Array, "n q d"] | float = 0.0
    are_points: bool = False  # if True, only the centres of `boxes` are valid


class DecoderOutput(NamedTuple):
    """One decoder layer's output for each query."""

    features: Float[Array, "n q d"]
    logits: Float[Array, "n q"]
    boxes: Float[Array, "n q 4"]


class Decoder(nn.Module):
    layer_count: int
    head_count: int
    hidden_width: int
    is_local: bool
    refine_boxes: bool  # each layer's reference boxes are the previous layer's output

    @nn.compact
    def __call__(self, queries: Queries, memory: Memory) -> list[DecoderOutput]:
        x, references, positions, are_points = queries
        width, bias, outputs = x.shape[-1], nn.initializers.constant(SCORE_BIAS), []
        for index in range(self.layer_count):
            layer = DecoderLayer(
                self.head_count, self.hidden_width, self.is_local, name=f"layers_{index}"
            )
            sizes = None if are_points else references[..., 2:]
            x = layer(x, positions, get_centres(references), sizes, memory)
            logits = nn.Dense(1, bias_init=bias, name=f"class_embed_{index}")(x)[..., 0]
            box_bias = POINT_BOX_BIAS if are_points else 0.0
            deltas = MLP((width, width), 4, box_bias, name=f"bbox_embed_{index}")(x)
            if self.is_local:
                boxes = apply_relative_deltas(references, deltas)
            else:
                boxes = apply_logit_deltas(references, deltas, memory.image_size)
            outputs.append(DecoderOutput(x, logits, boxes))
            if self.refine_boxes:
                references, are_points = jax.lax.stop_gradient(boxes), False
        return outputs


def apply_relative_deltas(
    boxes: Float[Array, "*#n 4"], deltas: Float[Array, "*n 4"]
) -> Float[Array, "*n 4"]:
    """Applies R-CNN's parameterization: `deltas` are relative to the box size."""
    sizes = boxes[..., 2:]
    growth = jnp.exp((deltas[..., 2:] / 2).clip(-3, 3))
    return make_boxes(get_centres(boxes) + sizes * deltas[..., :2] / 4, sizes * growth)


def apply_logit_deltas(
    boxes: Float[Array, "*#n 4"], deltas: Float[Array, "*n 4"], image_size: tuple[int, int]
) -> Float[Array, "*n 4"]:
    """Applies Deformable DETR's parameterization: adds `deltas` to the normalized box's logits."""
    scale = jnp.array(image_size * 2)
    normalized = jnp.concatenate([get_centres(boxes) + 0.5, boxes[..., 2:]], -1) / scale
    moved = nn.sigmoid(logit(normalized.clip(1e-5, 1 - 1e-5)) + deltas) * scale
    return make_boxes(moved[..., :2] - 0.5, moved[..., 2:])


class Orientations(NamedTuple):
    directions: Float[Array, "n q 2"]  # the heading's cosine and sine
    sectors: Float[Array, "n q 16"]  # logits, for an auxiliary loss
    axes: Float[Array, "n q 2"]  # cosine and sine of twice the heading
    log_sizes: Float[Array, "n q 2"]  # of length and breadth


class OrientationHeads(nn.Module):
    @nn.compact
    def __call__(self, output: DecoderOutput) -> Orientations:
        x, hidden = output.features, output.features.shape[-1:]
        diagonal = jnp.linalg.norm(jax.lax.stop_gradient(output.boxes[..., 2:]), axis=-1)
        shape = MLP(hidden, 4, name="shape")(x)
        return Orientations(
            MLP(hidden, 2, name="direction")(x),
            nn.Dense(SECTOR_COUNT, name="sector")(x),
            shape[..., :2],
            shape[..., 2:] + jnp.log(diagonal[..., None] * jnp.array([0.85, 0.35])),
        )


def decode_shapes(orientations: Orientations, along_axis: bool) -> Float[np.ndarray, "n 3"]:
    """Returns heading, length and breadth.

    If front and back are ambiguous, the direction vector is short and noisy. With `along_axis`, the
    axis sets the heading, and the direction only its sign.
    """
    directions, _, axes, log_sizes = map(np.asarray, orientations)
    if along_axis:
        axis = make_unit_vectors(compute_headings(axes) / 2)
        directions = np.where((axis * directions).sum(-1, keepdims=True) < 0, -axis, axis)
    return np.c_[compute_headings(directions), np.exp(log_sizes)]
