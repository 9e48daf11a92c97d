"""TransTrack's training objective: DETR's set loss, and the losses of the other heads.

The set loss matches each vehicle to one query, and treats the other queries as background.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from jaxtyping import Bool, Float, Int, UInt8

from mvbev.families.transtrack.decoder import SECTOR_COUNT, DecoderOutput, Orientations
from mvbev.families.transtrack.network import TransTrack
from mvbev.families.transtrack.queries import PROPOSAL_STRIDE, Proposals
from mvbev.geometry.boxes import compute_giou, get_centres
from mvbev.geometry.cameras import Array, scale_pixels
from mvbev.models.attention import Memory
from mvbev.models.centres import gather_at_centres, make_target_heatmap, sow_heatmaps
from mvbev.models.losses import (
    LossTerms,
    VehicleTargets,
    compute_circle_loss,
    compute_focal_loss,
    compute_masked_mean,
    make_direction_vectors,
)

SECTOR_WEIGHT, CIRCLE_WEIGHT = 0.5, 0.004

SCORE_WEIGHT, L1_WEIGHT, GIOU_WEIGHT = 2, 5, 2
FOCAL_ALPHA = 0.25
UNMATCHED_COST = 100.0  # exceeds the cost of any real pair


class TransTrackLoss(nn.Module):
    network: TransTrack

    def __call__(self, images: UInt8[Array, "2 s s 3"], targets: VehicleTargets) -> LossTerms:
        """Returns each weighted loss term, and their sum as `loss`."""
        network, image_size = self.network, images.shape[1]
        pyramid = network.backbone(images)
        # The first of the two frames is its own previous frame, as at the start of a sequence.
        outputs, memory = network.detect(pyramid, [jnp.stack([level[0]] * 2) for level in pyramid])

        def map_frames(function: Callable, **static_args: object) -> Callable:
            return jax.vmap(functools.partial(function, **static_args))

        def match_and_score(
            layer: DecoderOutput,
        ) -> tuple[Int[Array, "2 vehicles"], Float[Array, "2"]]:
            arguments = layer.logits, layer.boxes, targets.boxes
            query_indices = map_frames(match_queries, image_size=image_size)(
                *arguments, targets.present
            )
            return query_indices, map_frames(compute_set_loss, image_size=image_size)(
                *arguments, query_indices
            )

        layers = jax.tree.map(lambda *layers: jnp.stack(layers), *outputs.layers)
        matches, detection = jax.vmap(match_and_score)(layers)
        terms: LossTerms = {"detection": detection.mean(1).sum()}
        terms |= self._compute_tracking_terms(outputs.layers[-1], memory, matches[-1], targets)
        if outputs.proposals:
            proposal, heatmaps = map_frames(compute_proposal_loss, image_size=image_size)(
                outputs.proposals, targets
            )
            terms["proposal"] = proposal.mean()
            sow_heatmaps(self, "proposals", outputs.proposals.logits[1], heatmaps[1])
        if outputs.orientations:
            angle_loss = map_frames(
                compute_orientation_loss, variant=network.angle, axis=network.axis
            )
            pairs = zip(outputs.orientations, matches, strict=True)
            terms["angle"] = sum(angle_loss(*pair, targets).mean() for pair in pairs)
        if network.reid:
            terms["circle"] = CIRCLE_WEIGHT * _compute_reid_loss(outputs.embeddings, matches[-1])
        return {"loss": sum(terms.values()), **terms}

    def _compute_tracking_terms(
        self,
        last_layer: DecoderOutput,
        memory: Memory,
        query_indices: Int[Array, "2 vehicles"],
        targets: VehicleTargets,
    ) -> LossTerms:
        """Supervises each vehicle's query from the first frame with its box in the second."""
        previous, current = (
            DecoderOutput(*(field[frame, None] for field in last_layer)) for frame in (0, 1)
        )
        memory = memory._replace(tokens=memory.tokens[1:])
        layers, link_logits = self.network.track(previous, current, memory)
        (previous_indices, current_indices), target_boxes, image_size = (
            query_indices,
            targets.boxes[1],
            memory.image_size[0],
        )
        tracked_indices = jnp.where(targets.present[1], previous_indices, -1)
        terms: LossTerms = {
            "tracking": sum(
                compute_set_loss(x.logits[0], x.boxes[0], target_boxes, tracked_indices, image_size)
                for x in layers
            )
        }
        if link_logits is not None:  # an exited vehicle has index -1: the no-match logit
            negative_log_likelihoods = -nn.log_softmax(link_logits[0])[
                previous_indices, current_indices
            ]
            terms["link"] = compute_masked_mean(negative_log_likelihoods, previous_indices >= 0)
        return terms


def _compute_reid_loss(
    embeddings: Float[Array, "2 q d"], query_indices: Int[Array, "2 vehicles"]
) -> Float[Array, ""]:
    previous_indices, current_indices = query_indices
    is_matched, is_same_vehicle = (
        (previous_indices[:, None] >= 0) & (current_indices >= 0),
        jnp.eye(len(previous_indices), dtype=bool),
    )
    cosines = embeddings[0, previous_indices] @ embeddings[1, current_indices].T
    return compute_circle_loss(cosines, is_matched & is_same_vehicle, is_matched & ~is_same_vehicle)


def compute_proposal_loss(
    proposals: Proposals, targets: VehicleTargets, image_size: int
) -> tuple[Float[Array, ""], Float[Array, "h w"]]:
    """Also returns the target heatmap."""
    cells = scale_pixels(get_centres(targets.boxes), 1 / PROPOSAL_STRIDE)
    heatmap = make_target_heatmap(cells, targets.present, proposals.logits.shape)
    boxes = compute_box_cost(gather_at_centres(proposals.boxes, cells), targets.boxes, image_size)
    loss = compute_focal_loss(proposals.logits, heatmap)
    return loss + compute_masked_mean(boxes, targets.present), heatmap


def compute_orientation_loss(
    orientations: Orientations,
    query_indices: Int[Array, "vehicles"],
    targets: VehicleTargets,
    variant: str,
    axis: bool,
) -> Float[Array, ""]:
    directions, sectors, axes, log_sizes = (values[query_indices] for values in orientations)
    angles, is_matched = jnp.radians(targets.shapes[:, 0]), query_indices >= 0

    def compute_smooth_l1(vectors: Array, angles: Array) -> Array:
        return optax.huber_loss(vectors, make_direction_vectors(angles)).sum(-1)

    heading = compute_smooth_l1(directions, angles)
    sector = nn.one_hot(
        (targets.shapes[:, 0] * SECTOR_COUNT / 360).astype(int) % SECTOR_COUNT, SECTOR_COUNT
    )
    if variant == "ce":  # the thesis's equation 4.1
        heading += SECTOR_WEIGHT * optax.sigmoid_binary_cross_entropy(sectors, sector).sum(-1)
    if variant == "focal":
        focal = optax.sigmoid_focal_loss(sectors, sector, alpha=FOCAL_ALPHA)
        heading += SECTOR_WEIGHT * focal.sum(-1)
    shape = jnp.abs(log_sizes - jnp.log(targets.shapes[:, 1:])).sum(-1)
    if axis:
        shape += compute_smooth_l1(axes, 2 * angles)
    is_directed = is_matched & targets.directed
    return compute_masked_mean(heading, is_directed) + compute_masked_mean(shape, is_matched)


def compute_box_cost(
    a: Float[Array, "*#n 4"], b: Float[Array, "*#n 4"], image_size: int
) -> Float[Array, "*n"]:
    """Returns the weighted L1 and GIoU costs. L1 is on centres and sizes, over `image_size`."""
    l1 = jnp.abs(get_centres(a) - get_centres(b)) + jnp.abs(a[..., 2:] - b[..., 2:])
    return L1_WEIGHT * l1.sum(-1) / image_size + GIOU_WEIGHT * (1 - compute_giou(a, b))


def compute_score_cost(
    logits: Float[Array, "*n"], is_vehicle: Bool[Array, "*n"] | bool
) -> Float[Array, "*n"]:
    labels = jnp.broadcast_to(is_vehicle, logits.shape)
    return SCORE_WEIGHT * optax.sigmoid_focal_loss(logits, labels, alpha=FOCAL_ALPHA)


def match_queries(
    logits: Float[Array, "q"],
    boxes: Float[Array, "q 4"],
    target_boxes: Float[Array, "vehicles 4"],
    present: Bool[Array, "vehicles"],
    image_size: int,
) -> Int[Array, "vehicles"]:
    """Returns each vehicle's query index in the minimum-cost assignment, or -1."""
    costs = (
        compute_box_cost(target_boxes[:, None], boxes, image_size)
        + compute_score_cost(logits, True)
        - compute_score_cost(logits, False)
    )
    # Each row has its own dummy column, so that padding rows are assigned without a search.
    dummy_costs = jnp.where(jnp.eye(len(target_boxes)), UNMATCHED_COST, 2 * UNMATCHED_COST)
    is_valid = present[:, None] & jnp.isfinite(costs)
    costs = jnp.hstack([jnp.where(is_valid, costs, 2 * UNMATCHED_COST), dummy_costs])
    rows, columns = optax.assignment.hungarian_algorithm(jax.lax.stop_gradient(costs))
    return jnp.zeros_like(rows).at[rows].set(jnp.where(columns < len(logits), columns, -1))


def compute_set_loss(
    logits: Float[Array, "q"],
    boxes: Float[Array, "q 4"],
    target_boxes: Float[Array, "vehicles 4"],
    query_indices: Int[Array, "vehicles"],
    image_size: int,
) -> Float[Array, ""]:
    is_vehicle = (query_indices[:, None] == jnp.arange(len(logits))).any(0)
    score_loss = compute_score_cost(logits, is_vehicle).sum() / jnp.maximum(is_vehicle.sum(), 1)
    return score_loss + compute_masked_mean(
        compute_box_cost(boxes[query_indices], target_boxes, image_size), query_indices >= 0
    )
