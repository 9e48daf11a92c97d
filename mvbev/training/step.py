"""The jitted update, for any Flax module that returns one example's losses."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Bool, Float

from mvbev.components import Component
from mvbev.models.parallel import BATCH_AXIS, REPLICATED, SHARDED, make_mesh, replicate

Params = dict[str, Any]
LossTerms = dict[str, Float[Array, ""]]
Images = dict[str, Float[Array, "h w"]]  # from 0 to 1

SOWN_COLLECTIONS = ("losses", "images", "intermediates")


class TrainState(NamedTuple):
    params: Params
    optimizer: optax.OptState


class Objective(NamedTuple):
    """A module that returns one example's loss terms, with the terms that a config adds."""

    module: nn.Module
    extra_losses: tuple[Component, ...] = ()  # each takes the outputs and the targets
    output_method: str = "__call__"  # of the submodule `network`

    def compute_terms(self, params: Params, example: tuple) -> tuple[LossTerms, Images]:
        """`loss` includes the extra losses, and the mean of each value sown into `losses`."""

        def is_output(module: nn.Module, method: str) -> bool:
            return bool(self.extra_losses) and (module.path, method) == (
                ("network",),
                self.output_method,
            )

        terms, sown = self.module.apply(
            {"params": params}, *example, mutable=SOWN_COLLECTIONS, capture_intermediates=is_output
        )
        added = {
            name: sum(jnp.mean(value, dtype=float) for value in jax.tree.leaves(values))
            for name, values in flatten_dict(sown.get("losses", {}), sep="/").items()
        }
        for loss in self.extra_losses:
            outputs = sown["intermediates"]["network"][self.output_method][0]
            added[loss.name] = added.get(loss.name, 0) + jnp.mean(loss(outputs, example[-1]))
        images = {name: x[0] for name, x in flatten_dict(sown.get("images", {}), sep="/").items()}
        return added | terms | {"loss": sum(added.values(), terms["loss"])}, images


# An update is `add_gradients` for each micro-batch, then `apply_gradients`, so that only
# one micro-batch is on the device at a time.


def initialize_state(
    optimizer: optax.GradientTransformation, params: Params
) -> tuple[TrainState, Params]:
    """Returns the initial state and a zero gradient sum, replicated on every device."""
    initialize = jax.jit(lambda x: (TrainState(x, optimizer.init(x)), optax.tree.zeros_like(x)))
    return replicate(initialize(params), jax.devices())


@functools.partial(jax.jit, static_argnames="objective", donate_argnames="gradient_sum")
def add_gradients(
    objective: Objective,
    params: Params,
    gradient_sum: Params,
    micro_batch: tuple[tuple, Float[Array, "n"]],
) -> tuple[Params, LossTerms, Images]:
    """Adds the examples' weighted gradients, over all devices.

    Also returns their loss terms, and the images that the first example sowed.
    """

    def compute_weighted_loss(params: Params, examples: tuple, weights: Array) -> tuple[Array, Any]:
        terms, images = jax.vmap(objective.compute_terms, (None, 0))(params, examples)
        sums = jax.tree.map(lambda values: (weights * values).sum(), terms)
        is_first = jax.lax.axis_index(BATCH_AXIS) == 0
        return sums["loss"], (sums, jax.tree.map(lambda x: x[0] * is_first, images))

    gradients, (terms, images) = jax.shard_map(
        lambda *shard: jax.lax.psum(
            jax.grad(compute_weighted_loss, has_aux=True)(*shard), BATCH_AXIS
        ),
        mesh=make_mesh(jax.devices()),
        in_specs=(REPLICATED, SHARDED, SHARDED),
        out_specs=REPLICATED,
        check_vma=False,
    )(params, *micro_batch)
    return optax.tree.add(gradient_sum, gradients), terms, images


@functools.partial(jax.jit, static_argnames="optimizer", donate_argnames=("state", "gradient_sum"))
def apply_gradients(
    optimizer: optax.GradientTransformation, state: TrainState, gradient_sum: Params
) -> tuple[TrainState, Params]:
    """Returns the next state and a zero gradient sum."""
    updates, optimizer_state = optimizer.update(gradient_sum, state.optimizer, state.params)
    params = optax.apply_updates(state.params, updates)
    return TrainState(params, optimizer_state), optax.tree.zeros_like(gradient_sum)


@jax.jit
def compute_norms(params: Params, gradients: Params) -> dict[str, Float[Array, ""]]:
    return {"parameter_norm": optax.tree.norm(params), "gradient_norm": optax.tree.norm(gradients)}


@jax.jit
def is_finite(state: TrainState) -> Bool[Array, ""]:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state)]).all()
