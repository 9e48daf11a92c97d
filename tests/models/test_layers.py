import jax
import numpy as np
import pytest

from mvbev.models.layers import UpsampleBlock


def test_upsampling_is_bilinear():
    coarse, identity = np.random.default_rng(0).normal(size=(1, 3, 4, 2)), np.eye(2)[None, None]
    params = {"Conv_0": {"kernel": identity}, "Conv_1": {"kernel": identity, "bias": np.zeros(2)}}
    actual = jax.jit(UpsampleBlock(2).apply)({"params": params}, coarse, np.zeros((1, 5, 8, 2)))
    np.testing.assert_allclose(
        actual, jax.image.resize(coarse, (1, 6, 8, 2), "bilinear")[:, :5], atol=1e-6
    )


@pytest.mark.torch
def test_upsample_block_equals_interpolate_concatenate_and_project():
    import torch

    rng = np.random.default_rng(0)
    coarse, skip = (rng.normal(size=s).astype(np.float32) for s in ((1, 3, 4, 5), (1, 5, 8, 2)))
    actual, variables = UpsampleBlock(6).init_with_output(jax.random.key(0), coarse, skip)
    tensor = torch.tensor(coarse).permute(0, 3, 1, 2)
    upsampled = torch.nn.functional.interpolate(tensor, scale_factor=2, mode="bilinear").permute(
        0, 2, 3, 1
    )
    kernel = np.concatenate([layer["kernel"][0, 0] for layer in variables["params"].values()])
    np.testing.assert_allclose(
        actual, np.concatenate([upsampled[:, :5], skip], -1) @ kernel, atol=1e-5
    )
