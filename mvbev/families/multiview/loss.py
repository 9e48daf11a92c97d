"""The multi-view network's training objective."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Bool, Float, Int

from mvbev.families.multiview.network import MultiViewNet, Views
from mvbev.geometry.cameras import Array
from mvbev.geometry.grid import Grid
from mvbev.models import losses
from mvbev.models.centres import (
    find_nearest_cells,
    gather_at_centres,
    make_target_heatmap,
    sow_heatmaps,
)


class Targets(NamedTuple):
    """One step's labels, padded to a fixed count. Centres are (x, y), in cells of their map."""

    classes: Int[Array, "people"]  # negative if unknown
    ground_centres: Float[Array, "people 2"]
    on_ground: Bool[Array, "people"]
    image_centres: Float[Array, "views people 2"]
    in_image: Bool[Array, "views people"]
    labelled: Bool[Array, "rows columns"]  # other cells may contain unlabelled people


class MultiViewLoss(nn.Module):
    """The network, with the training-only parameters: an identity classifier and loss weights."""

    network: MultiViewNet
    grid: Grid
    identity_count: int

    @nn.compact
    def __call__(self, views: Views, targets: Targets) -> dict[str, Float[Array, ""]]:
        """Returns each loss term, and their weighted sum as `loss`."""
        ground, image = self.network(views, self.grid)
        centres, shape = targets.ground_centres, ground.logits.shape
        offset_errors = (
            gather_at_centres(ground.offsets, centres)
            - centres
            + find_nearest_cells(centres, shape)
        )
        image_heatmaps = jax.vmap(make_target_heatmap, (0, 0, None))(
            targets.image_centres, targets.in_image, image.logits.shape[1:]
        )

        # Ground and image embeddings share one space.
        image_embeddings = jax.vmap(gather_at_centres)(image.embeddings, targets.image_centres)
        embeddings = jnp.concatenate(
            [gather_at_centres(ground.embeddings, centres), *image_embeddings]
        )
        is_visible = jnp.vstack([targets.on_ground, targets.in_image])
        classes = jnp.where(is_visible, targets.classes, -1).ravel()
        normalized = embeddings * jax.lax.rsqrt((embeddings**2).sum(-1, keepdims=True) + 1e-12)

        ground_heatmap = make_target_heatmap(centres, targets.on_ground, shape)
        sow_heatmaps(self, "ground", ground.logits, ground_heatmap)
        sow_heatmaps(self, "image", image.logits[0], image_heatmaps[0])

        terms = {
            "heatmap": losses.compute_focal_loss(ground.logits, ground_heatmap, targets.labelled),
            "offset": losses.compute_masked_mean(jnp.abs(offset_errors).sum(-1), targets.on_ground),
            "image_centre": losses.compute_focal_loss(image.logits, image_heatmaps),
            "identity": losses.compute_identity_loss(
                nn.Dense(max(self.identity_count, 1), name="Dense_0")(embeddings), classes
            ),
            "supcon": losses.compute_supcon_loss(normalized, classes),
        }
        weighted = [
            losses.weight_by_uncertainty(
                term, self.param(f"log_variance_{name}", nn.initializers.zeros, ())
            )
            for name, term in terms.items()
        ]
        return {"loss": jnp.stack(weighted).sum(), **terms}
