"""The aerial network's training objective."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from jaxtyping import Array, Bool, Float, Int, UInt8

from mvbev.families.aerial.network import STRIDE, AerialNet, VehicleMaps
from mvbev.geometry.boxes import get_centres
from mvbev.geometry.cameras import make_pixel_grid
from mvbev.models.centres import find_nearest_cells, sow_heatmaps
from mvbev.models.losses import (
    LossTerms,
    VehicleTargets,
    compute_focal_loss,
    make_direction_vectors,
)

RELATIVE_TARGET_STD = (1 / 5, 1 / 3)  # as fractions of a vehicle's length and breadth
REGRESSION_THRESHOLD = 0.3  # cells above it regress the box, since a truck's peak may be off-centre


class ClassifiedTargets(NamedTuple):
    vehicles: VehicleTargets
    class_indices: Int[Array, "vehicles"]  # -1 where the class is unknown
    is_labelled: Bool[Array, "h w"]  # other cells are not negatives


class AerialLoss(nn.Module):
    network: AerialNet
    class_weights: tuple[float, ...] = ()  # in the class loss, by `network.class_names`

    def __call__(
        self,
        image: UInt8[Array, "*crops s s 3"],
        previous: UInt8[Array, "*crops s s 3"],
        targets: VehicleTargets | ClassifiedTargets,
    ) -> LossTerms:
        """An example is one crop, or a stack of crops whose loss terms are averaged."""
        if not isinstance(targets, ClassifiedTargets):
            unknown = jnp.full(targets.present.shape, -1)
            targets = ClassifiedTargets(targets, unknown, jnp.ones(image.shape[:-3], bool))
        if image.ndim == 3:
            image, previous, targets = jax.tree.map(lambda x: x[None], (image, previous, targets))
        maps = self.network(image, previous)
        first_maps, first_targets = jax.tree.map(lambda x: x[0], (maps, targets))
        heatmaps = _make_heatmaps(first_targets.vehicles, first_maps.logits.shape)
        sow_heatmaps(self, "vehicles", first_maps.logits, heatmaps.max(-1))
        compute_terms = functools.partial(compute_vehicle_losses, class_weights=self.class_weights)
        if len(image) == 1:
            terms = compute_terms(first_maps, *first_targets)
        else:
            terms = jax.tree.map(jnp.mean, jax.vmap(compute_terms)(maps, *targets))
        return {"loss": sum(terms.values()), **terms}


def compute_vehicle_losses(
    maps: VehicleMaps,
    targets: VehicleTargets,
    class_indices: Int[Array, "vehicles"] | None = None,
    is_labelled: Bool[Array, "h w"] | bool = True,
    class_weights: tuple[float, ...] = (),
) -> LossTerms:
    centres, angles = get_centres(targets.boxes), jnp.radians(targets.shapes[:, 0])
    heatmaps = _make_heatmaps(targets, maps.logits.shape)
    nearest, target = heatmaps.argmax(-1), heatmaps.max(-1)
    # Each vehicle has a total weight of 1, regardless of its size.
    cell_weights = heatmaps * (heatmaps == target[..., None]) * (heatmaps > REGRESSION_THRESHOLD)
    cell_weights = (cell_weights / cell_weights.sum((0, 1)).clip(1e-6)).sum(-1)

    def compute_weighted_mean(
        errors: Float[Array, "h w"], weights: Float[Array, "h w"] = cell_weights
    ) -> Array:
        return (errors * weights).sum() / jnp.maximum(weights.sum(), 1)

    def compute_l1_loss(
        predicted: Float[Array, "h w c"], labels: Float[Array, "vehicles c"]
    ) -> Array:
        return compute_weighted_mean(jnp.abs(predicted - labels[nearest]).sum(-1))

    sizes = jnp.c_[targets.boxes[:, 2:], targets.shapes[:, 1:]]
    front_logits = (maps.fronts * make_direction_vectors(angles)[nearest]).sum(-1)
    terms = {
        "heatmap": compute_focal_loss(maps.logits, target, is_labelled),
        "centre": compute_l1_loss(maps.centres, centres) / (2 * STRIDE),
        "size": compute_l1_loss(maps.log_sizes, jnp.log(sizes.clip(1))),
        "axis": compute_l1_loss(maps.axes, make_direction_vectors(2 * angles)) / 2,
        "front": 2
        * compute_weighted_mean(
            nn.softplus(-front_logits), cell_weights * targets.directed[nearest]
        ),
    }
    if maps.class_logits is not None and class_indices is not None:
        labels = class_indices[nearest]
        errors = optax.softmax_cross_entropy_with_integer_labels(maps.class_logits, labels.clip(0))
        errors *= jnp.array(class_weights)[labels]
        terms["class"] = compute_weighted_mean(errors, cell_weights * (labels >= 0))
    return terms


def _make_heatmaps(targets: VehicleTargets, shape: tuple[int, ...]) -> Float[Array, "h w n"]:
    """Returns one oriented Gaussian per present vehicle, exactly 1 at its centre's cell."""
    shapes = targets.shapes
    centre_cells = find_nearest_cells(get_centres(targets.boxes) / STRIDE, shape)
    x, y = jnp.moveaxis(make_pixel_grid(shape[1], shape[0])[:, :, None] - centre_cells, -1, 0)
    cos, sin = make_direction_vectors(jnp.radians(shapes[:, 0])).T
    length_std, breadth_std = (shapes[:, 1:] * jnp.array(RELATIVE_TARGET_STD) / STRIDE).clip(0.5).T
    return targets.present * jnp.exp(
        -(((x * cos + y * sin) / length_std) ** 2 + ((y * cos - x * sin) / breadth_std) ** 2) / 2
    )
