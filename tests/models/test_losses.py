import math

import jax
import numpy as np
import pytest
from scipy.ndimage import maximum_filter

from mvbev.models import losses
from mvbev.models.centres import find_peaks, make_target_heatmap


def test_focal_loss_equals_formula():
    scores, target = np.array([0.8, 0.6, 0.3, 0.1]), np.array([1, 1, 0.5, 0])
    foreground = 0.2**2 * math.log(0.8) + 0.4**2 * math.log(0.6)
    background = 0.5**4 * 0.3**2 * math.log(0.7) + 0.1**2 * math.log(0.9)
    actual = jax.jit(losses.compute_focal_loss)(np.log(scores / (1 - scores)), target)
    assert actual == pytest.approx(-(foreground + background) / 2, rel=1e-5)


def test_identity_loss_ignores_negative_classes():
    logits = np.log([[0.5, 0.5], [0.9, 0.1], [0.2, 0.8]])
    actual = jax.jit(losses.compute_identity_loss)(logits, np.array([0, -1, 1]))
    assert actual == pytest.approx(-(math.log(0.5) + math.log(0.8)) / 2, rel=1e-5)


def test_supcon_loss_equals_formula():
    embeddings = np.random.default_rng(0).normal(size=(8, 4))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    classes, anchors = np.array([0, 0, 0, 1, 1, 2, -1, -1]), []
    for i in range(5):
        weights = {j: math.exp(embeddings[i] @ embeddings[j] / 0.1) for j in range(6) if j != i}
        positives = [weight for j, weight in weights.items() if classes[j] == classes[i]]
        anchors.append(np.mean([-math.log(weight / sum(weights.values())) for weight in positives]))
    assert jax.jit(losses.compute_supcon_loss)(embeddings, classes) == pytest.approx(
        np.mean(anchors), rel=1e-5
    )


def test_a_step_with_no_identities_has_no_loss_and_no_gradient():
    for loss in (losses.compute_supcon_loss, losses.compute_identity_loss):
        value, gradient = jax.jit(jax.value_and_grad(loss))(np.eye(3), np.full(3, -1))
        assert value == 0 and not gradient.any()


def test_log_variance_gradient_is_zero_at_log_loss_and_for_zero_loss():
    compute_gradient = jax.grad(losses.weight_by_uncertainty, 1)
    assert compute_gradient(3.0, 0.0) < 0 and compute_gradient(3.0, math.log(3)) == pytest.approx(
        0, abs=1e-6
    )
    assert compute_gradient(0.0, 0.7) == 0


def test_the_target_peaks_at_present_centres_only():
    centres, present = np.array([[2.3, 4.6], [9.4, -0.5], [6, 6]]), np.array([True, True, False])
    heatmap = np.asarray(make_target_heatmap(centres, present, (8, 10)))
    assert np.transpose(find_peaks(heatmap, 0.5)).tolist() == [[0, 9], [5, 2]]
    assert heatmap[5, 2] == 1 and heatmap[5, 5] == pytest.approx(math.exp(-2))
    assert not make_target_heatmap(centres, np.zeros(3, bool), (8, 10)).any()


def test_circle_loss_equals_formula():
    cosines = np.array([[0.7, 0.5, -0.6, 0.99], [0.9, 0.9, 0.9, 0.9]])
    positives, negatives = np.array([[[1, 0, 0, 0], [0] * 4], [[0, 1, 1, 0], [1] * 4]], bool)
    compute_loss = jax.jit(losses.compute_circle_loss)
    positive, negative = math.exp(-80 * 0.7 * 0.1), math.exp(80 * 0.9 * 0.1) + 1
    assert compute_loss(cosines, positives, negatives) == pytest.approx(
        math.log(1 + positive * negative), 1e-4
    )
    assert compute_loss(cosines, positives & False, negatives) == 0


@pytest.mark.parametrize("threshold", [0, 5, 10])
def test_peaks_equal_those_of_a_maximum_filter(threshold):
    heatmap = np.random.default_rng(0).integers(10, size=(20, 30))  # with ties
    expected = np.nonzero((heatmap >= threshold) & (heatmap == maximum_filter(heatmap, 3)))
    np.testing.assert_array_equal(find_peaks(heatmap, threshold), expected)
