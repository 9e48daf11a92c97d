import jax
import numpy as np
import pytest
from flax import linen as nn

from mvbev.components import COMPONENTS, Component, get_component
from mvbev.training import optimizers, step


class Regression(nn.Module):
    @nn.compact
    def __call__(self, x, y):
        return {"loss": (nn.Dense(1, use_bias=False, name="line")(x)[0] - y) ** 2}


@pytest.mark.parametrize("passes", [1, 2, 8])
def test_accumulation_gives_the_full_batch_mean_gradient(passes):
    rng = np.random.default_rng(0)
    x, y, kernel = rng.normal(size=(8, 3)), rng.normal(size=8), rng.normal(size=(3, 1))
    params, gradient_sum = jax.device_put([{"line": {"kernel": k}} for k in (kernel, 0 * kernel)])
    for batch in zip(np.split(x, passes), np.split(y, passes), strict=True):
        weights = np.full(8 // passes, 1 / 8)
        gradient_sum, _, _ = step.add_gradients(
            step.Objective(Regression()), params, gradient_sum, (batch, weights)
        )
    expected = 2 * x.T @ (x @ kernel - y[:, None]) / 8
    np.testing.assert_allclose(gradient_sum["line"]["kernel"], expected, rtol=1e-4)


def test_sown_and_extra_losses_are_added():
    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            weight = self.param("weight", nn.initializers.ones, ())
            self.sow("losses", "penalty", weight**2 * np.array([1, 3]))
            return weight * x

    class Loss(nn.Module):
        network: nn.Module

        def __call__(self, x, y):
            return {"loss": (self.network(x) - y) ** 2}

    product = Component(
        "product", lambda outputs, targets, gain: gain * outputs * targets, {"gain": 10}
    )
    params, zeros = jax.device_put([{"network": {"weight": x}} for x in (3.0, 0.0)])
    batch = (np.array([2.0]), np.array([5.0])), np.ones(1)
    objective = step.Objective(Loss(Network()), (product,))
    gradients, terms, _ = step.add_gradients(objective, params, zeros, batch)
    assert terms == {"loss": 1 + 18 + 300, "network/penalty": 18, "product": 300}
    assert gradients["network"]["weight"] == 4 + 12 + 100


@pytest.mark.parametrize("name", COMPONENTS["optimizer"])
def test_no_packaged_optimizer_moves_frozen_weights(name):
    params = {"stem": {"var": np.ones((2, 2), np.float32)}, "head": np.eye(2, dtype=np.float32) + 1}
    weight_decay = 0.1 * get_component("optimizer", name).accepts("weight_decay")
    optimizer = optimizers.make_optimizer(lambda _: 0.1, 1, 1, weight_decay, spec=name)
    gradients = {"stem": {"var": 0 * params["head"]}, "head": params["head"]}

    @jax.jit
    def compute_second_update():
        _, state = optimizer.update(gradients, optimizer.init(params), params)
        return optimizer.update(gradients, state, params)[0]

    updates = compute_second_update()
    assert not updates["stem"]["var"].any() and updates["head"].sum() < 0


def test_only_the_pretrained_encoder_learns_more_slowly():
    def make_tree(value):
        return {"encoder": {"stages": value, "up": value}, "decoder": {"stages": value}}

    optimizer = optimizers.make_optimizer(
        lambda _: 0.5, max_gradient_norm=1, encoder_rate=0.1, weight_decay=0
    )
    state, _ = step.initialize_state(optimizer, make_tree(0.0))
    state, gradient_sum = step.apply_gradients(optimizer, state, make_tree(7.0))
    np.testing.assert_allclose(jax.tree.leaves(state.params), [-0.5, -0.05, -0.5], rtol=1e-4)
    assert gradient_sum == make_tree(0)


def test_the_sampling_multiplier_scales_offsets_and_reference_points():
    names = ("attention_weights", "reference_points", "sampling_offsets")
    optimizer = optimizers.make_optimizer(lambda _: 0.5, 1, 1, 0, sampling_rate_multiplier=0.1)
    state, _ = step.initialize_state(optimizer, {name: {"bias": 0.0} for name in names})
    state, _ = step.apply_gradients(optimizer, state, {name: {"bias": 7.0} for name in names})
    np.testing.assert_allclose(jax.tree.leaves(state.params), [-0.5, -0.05, -0.05], rtol=1e-4)


def test_weight_decay_excludes_the_resnet():
    params = {"backbone": {"stem": 2.0, "projection": 2.0}}
    optimizer = optimizers.make_optimizer(lambda _: 0.5, 1, encoder_rate=1, weight_decay=0.1)
    state, _ = step.apply_gradients(optimizer, *step.initialize_state(optimizer, params))
    assert state.params["backbone"] == pytest.approx({"stem": 2, "projection": 1.9})


def test_one_cycle_peaks_at_three_tenths_and_suits_any_length():
    rates = np.asarray(optimizers.make_one_cycle_schedule(100, 1e-3)(np.arange(100)))
    assert rates.argmax() == 30 and rates[[0, 30]] == pytest.approx([4e-5, 1e-3], rel=1e-4)
    assert rates[-1] < 1e-6
    assert all(optimizers.make_one_cycle_schedule(steps, 1e-3)(0) > 0 for steps in (1, 2, 3))
