"""Compares each loss with its formula, evaluated in pure Python."""

import itertools
import math

import jax
import numpy as np
import pytest
from flax import linen as nn

from mvbev.families.transtrack.decoder import Decoder, Orientations, decode_shapes
from mvbev.families.transtrack.loss import (
    compute_box_cost,
    compute_orientation_loss,
    compute_proposal_loss,
    compute_set_loss,
    match_queries,
)
from mvbev.families.transtrack.queries import LearnedQueries, Proposals
from mvbev.models.attention import Memory
from mvbev.models.losses import VehicleTargets


def compute_focal_term(logit, is_positive):
    p = 1 / (1 + math.exp(-logit))
    return -0.25 * (1 - p) ** 2 * math.log(p) if is_positive else -0.75 * p**2 * math.log(1 - p)


def test_set_loss_equals_formula():
    logits = np.float32([1, -2, 0.5])
    boxes = np.array([[0.0, 0, 10, 10], [50, 50, 5, 5], [20, 0, 10, 20]])
    target_boxes = np.array([[20.0, 0, 10, 20], [5, 5, 10, 10], [1, 1, 1, 1]])
    scores = (
        compute_focal_term(1, True) + compute_focal_term(-2, False) + compute_focal_term(0.5, True)
    )
    l1, giou = (5 + 5) / 100, 25 / 175 - 50 / 225
    expected = (2 * scores + 5 * l1 + 2 * (1 - giou)) / 2
    assert compute_set_loss(
        logits, boxes, target_boxes, np.array([2, 0, -1]), 100
    ) == pytest.approx(expected)
    background_loss = 2 * sum(compute_focal_term(logit, False) for logit in logits)
    assert jax.jit(compute_set_loss)(
        logits, boxes, target_boxes, np.full(3, -1), 100
    ) == pytest.approx(background_loss)


@pytest.mark.parametrize("seed", range(10))
def test_matching_equals_brute_force(seed):
    rng = np.random.default_rng(seed)
    logits, boxes, target_boxes = rng.normal(size=5), *rng.uniform(5, 40, (2, 5, 4))
    present = rng.random(5) < 0.7
    costs = np.array(compute_box_cost(target_boxes[:, None], boxes, 50))
    costs += [
        2 * (compute_focal_term(logit, True) - compute_focal_term(logit, False)) for logit in logits
    ]
    rows = np.flatnonzero(present)
    expected = min(
        itertools.permutations(range(5), len(rows)), key=lambda columns: costs[rows, columns].sum()
    )
    queries = np.asarray(jax.jit(match_queries)(logits, boxes, target_boxes, present, 50))
    assert tuple(queries[present]) == expected and (queries[~present] == -1).all()


def test_more_vehicles_than_queries_leaves_the_farthest_unmatched():
    target_boxes = np.array([[0.0, 0, 9, 9], [90, 90, 9, 9], [30, 0, 9, 9]])
    queries = jax.jit(match_queries)(
        np.zeros(2), target_boxes[[2, 0]] + 1, target_boxes, np.ones(3, bool), 100
    )
    assert queries.tolist() == [1, -1, 0]


def test_proposal_loss_equals_formula():
    target_boxes = np.array([[0.5, -3.5, 10, 10]])  # centred on the second of two cells
    proposals = Proposals(np.zeros((1, 2)), np.array([[[9.0, 9, 9, 9], [0.5, -3.5, 10, 5]]]))
    heatmap = 0.25 * math.log(2) * (1 + (1 - math.exp(-1 / 4.5)) ** 4)
    loss, _ = jax.jit(compute_proposal_loss)(
        proposals, VehicleTargets(np.ones(1, bool), target_boxes, None, None), 100
    )
    assert loss == pytest.approx(heatmap + 5 * (2.5 + 5) / 100 + 2 * 0.5)


def compute_angle_loss(heading, variant="regression", directed=True, axis=False):
    sectors = np.eye(16, dtype=np.float32)[[15]] * 2
    orientations = Orientations(
        np.array([[1, 0.5]]), sectors, np.array([[1.0, 0]]), np.log([[30, 24]])
    )
    targets = VehicleTargets(None, None, np.array([[heading, 30, 12.0]]), np.array([directed]))
    return float(
        compute_orientation_loss(orientations, np.array([0]), targets, variant, axis)
    ) - math.log(2)


def test_angle_losses_equal_formulas():
    assert compute_angle_loss(180) == pytest.approx(1.5 + 0.125)
    assert compute_angle_loss(180, directed=False) == pytest.approx(0, abs=1e-6)
    assert compute_angle_loss(90, directed=False, axis=True) == pytest.approx(1.5)
    assert compute_angle_loss(359.999) == pytest.approx(compute_angle_loss(0.001), abs=1e-4)
    cross_entropy = 15 * math.log(2) + math.log(1 + math.exp(2))  # if no sector were the label
    for heading, logit in ((338, 2), (337, 0), (360, 0)):  # the last sector is 337.5 to 360
        assert compute_angle_loss(heading, "ce") - compute_angle_loss(heading) == pytest.approx(
            0.5 * (cross_entropy - logit)
        )
    expected = 0.5 * (compute_focal_term(2, True) + 15 * compute_focal_term(0, False))
    assert compute_angle_loss(350, "focal") - compute_angle_loss(350) == pytest.approx(expected)


def test_axis_sets_the_heading_and_direction_sets_its_sign():
    axes = np.array([[math.cos(-0.2), math.sin(-0.2)]] * 2)
    orientations = Orientations(
        np.array([[0.1, 0.1], [-0.1, 0.1]]), None, axes, np.log([[30, 12]] * 2)
    )
    tilt = math.degrees(0.1)
    np.testing.assert_allclose(
        decode_shapes(orientations, True), [[360 - tilt, 30, 12], [180 - tilt, 30, 12]]
    )
    np.testing.assert_allclose(decode_shapes(orientations, False)[:, 0], [45, 135])


def test_initial_box_size_matches_transtrack():
    class InitialBoxes(nn.Module):
        @nn.compact
        def __call__(self, memory):
            queries, _ = LearnedQueries(3)(memory)
            return Decoder(2, 1, 4, is_local=False, refine_boxes=True)(queries, memory)[-1].boxes

    memory = Memory(np.zeros((1, 4, 4)), ((2, 2),), (640, 640))
    key = jax.random.key(0, impl="rbg")  # compiles faster than the default generator
    boxes = jax.jit(lambda key: InitialBoxes().init_with_output(key, memory)[0])(key)
    np.testing.assert_allclose(boxes[..., 2:], 640 / (1 + math.exp(2)), rtol=1e-4)
