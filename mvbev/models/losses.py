"""Per-example losses. Each is a mean over the example's objects, or zero if there are none."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int


def compute_masked_mean(values: Float[Array, "*n"], mask: Bool[Array, "*n"]) -> Float[Array, ""]:
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)


def make_direction_vectors(radians: Float[Array, "n"]) -> Float[Array, "n 2"]:
    return jnp.stack([jnp.cos(radians), jnp.sin(radians)], -1)


def compute_focal_loss(
    logits: Float[Array, "*n"],
    target: Float[Array, "*n"],
    is_labelled: Bool[Array, "*n"] | bool = True,
) -> Float[Array, ""]:
    """Returns CornerNet's focal loss, with alpha 2 and beta 4. Objects are where `target` is 1."""
    score, is_object = jax.nn.sigmoid(logits), target == 1
    foreground = (1 - score) ** 2 * jax.nn.softplus(-logits)
    background = is_labelled * (1 - target) ** 4 * score**2 * jax.nn.softplus(logits)
    return jnp.where(is_object, foreground, background).sum() / jnp.maximum(is_object.sum(), 1)


def compute_identity_loss(
    logits: Float[Array, "n classes"], classes: Int[Array, "n"]
) -> Float[Array, ""]:
    """Returns the cross-entropy, ignoring rows with negative `classes`."""
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, classes.clip(0))
    return compute_masked_mean(losses, classes >= 0)


def compute_supcon_loss(
    embeddings: Float[Array, "n d"], classes: Int[Array, "n"], temperature: float = 0.1
) -> Float[Array, ""]:
    """Returns Khosla et al.'s supervised contrastive loss on L2-normalized `embeddings`.

    Rows with negative `classes` are ignored.
    """
    is_pair = (classes >= 0) & (classes[:, None] >= 0) & ~jnp.eye(len(classes), dtype=bool)
    is_positive = is_pair & (classes == classes[:, None])
    log_probabilities = jax.nn.log_softmax(
        jnp.where(is_pair, embeddings @ embeddings.T / temperature, -1e4)
    )
    return compute_masked_mean(
        jax.vmap(compute_masked_mean)(-log_probabilities, is_positive), is_positive.any(1)
    )


def compute_circle_loss(
    similarities: Float[Array, "n m"],
    is_positive: Bool[Array, "n m"],
    is_negative: Bool[Array, "n m"],
) -> Float[Array, ""]:
    """Returns Sun et al.'s circle loss, with their pairwise settings. Each row is an anchor."""
    scale, margin = 80, 0.4
    detached = jax.lax.stop_gradient(similarities)
    positive = -scale * (1 + margin - detached).clip(0) * (similarities - 1 + margin)
    negative = scale * (detached + margin).clip(0) * (similarities - margin)
    positive, negative = (
        jax.nn.logsumexp(jnp.where(mask, logits, -1e4), 1)
        for logits, mask in ((positive, is_positive), (negative, is_negative))
    )
    return compute_masked_mean(
        jax.nn.softplus(positive + negative), is_positive.any(1) & is_negative.any(1)
    )


def weight_by_uncertainty(
    loss: Float[Array, ""], log_variance: Float[Array, ""]
) -> Float[Array, ""]:
    """Applies Kendall et al.'s weighting. A zero `loss` gives `log_variance` no gradient."""
    return jnp.where(loss > 0, (jnp.exp(-log_variance) * loss + log_variance) / 2, 0)


LossTerms = dict[str, Any]  # scalars


class VehicleTargets(NamedTuple):
    """Padded vehicle labels of one frame or two. A row index is the same vehicle in both."""

    present: Bool[Array, "*frames vehicles"]
    boxes: Float[Array, "*frames vehicles 4"]
    shapes: Float[Array, "*frames vehicles 3"]
    directed: Bool[Array, "*frames vehicles"]  # if False, the heading is known modulo 180 degrees
