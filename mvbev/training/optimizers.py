"""The optimizer and learning rate schedule that a config selects."""

from typing import Any

import jax
import optax
from jaxtyping import Array

from mvbev.components import get_component, register_component
from mvbev.errors import InputError

# The others need the loss function or a random key, or decay parameters without a mask.
OPTAX_OPTIMIZERS = """adabelief adadelta adafactor adagrad adam adamax adamaxw adamw adan amsgrad
    lamb lars lion radam rmsprop sgd yogi"""
OPTAX_CONTRIB_OPTIMIZERS = "ademamix adopt muon"


def make_one_cycle_schedule(
    steps: int, learning_rate: float, warmup: float = 0.3
) -> optax.Schedule:
    """Rises from 1/25 of `learning_rate` for the fraction `warmup`, then falls to 1/250,000."""
    # Optax's own one-cycle schedule divides by zero on very short runs.
    return optax.warmup_cosine_decay_schedule(
        learning_rate / 25, learning_rate, int(warmup * steps), steps, learning_rate / 25e4
    )


def make_optimizer(
    schedule: optax.Schedule,
    max_gradient_norm: float,
    encoder_rate: float,
    weight_decay: float,
    sampling_rate_multiplier: float = 1.0,
    spec: str = "adamw",
) -> optax.GradientTransformation:
    """Multiplies the learning rate by `encoder_rate` in the pretrained ResNet, and by
    `sampling_rate_multiplier` in the layers that position deformable attention's samples.
    """

    def is_pretrained_encoder(path: tuple) -> bool:
        names = {entry.key for entry in path}
        return "decoder" not in names and bool(names & {"stem", "stages"})

    def scale_update(path: tuple, update: Array) -> Array:
        if any(entry.key in ("sampling_offsets", "reference_points") for entry in path):
            return sampling_rate_multiplier * update
        return encoder_rate * update if is_pretrained_encoder(path) else update

    def make_decay_mask(params: Any) -> Any:
        """Excludes the ResNet, parts of which are frozen."""
        return jax.tree.map_with_path(lambda path, _: not is_pretrained_encoder(path), params)

    component = get_component("optimizer", spec)
    if weight_decay and not component.accepts("weight_decay"):
        raise InputError(
            f"The optimizer {component.name} has no parameter weight_decay, and the config's is "
            f"{weight_decay}. Set --config.weight_decay=0."
        )
    masks = {"mask": make_decay_mask, "weight_decay_mask": make_decay_mask}
    scale = optax.stateless(lambda updates, _: jax.tree.map_with_path(scale_update, updates))
    return optax.chain(
        optax.clip_by_global_norm(max_gradient_norm),
        component(schedule, weight_decay=weight_decay, **masks),
        optax.masked(scale, True),  # stored checkpoints have a MaskedState here
    )


register_component("schedule", "one_cycle", make_one_cycle_schedule)
register_component("schedule", "constant", lambda _, rate: optax.constant_schedule(rate))
for _module, _names in ((optax, OPTAX_OPTIMIZERS), (optax.contrib, OPTAX_CONTRIB_OPTIMIZERS)):
    for _name in _names.split():
        register_component("optimizer", _name, getattr(_module, _name))
