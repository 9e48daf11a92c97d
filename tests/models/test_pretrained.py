import re

import huggingface_hub.constants
import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import linen as nn

from mvbev.errors import InputError
from mvbev.models.encoders import encode_images
from mvbev.models.pretrained import copy_pretrained_weights, load_weights

IMAGES = np.random.default_rng(0).integers(256, size=(2, 70, 96, 3), dtype=np.uint8)


class Backbone(nn.Module):
    depth: int = 18

    @nn.compact
    def __call__(self, images):
        return encode_images(f"resnet{self.depth}", images)


def get_parameter_shapes(depth=18):
    return jax.eval_shape(Backbone(depth).init, jax.random.key(0), IMAGES)["params"]


@pytest.mark.torch
@pytest.mark.parametrize("depth", [18, 34])
def test_pretrained_resnet_equals_timm(depth):
    import timm
    import torch

    torch.manual_seed(0)
    oracle = timm.create_model(f"resnet{depth}.tv_in1k", depth == 18, zero_init_last=False).eval()
    weights = load_weights("timm/resnet18.tv_in1k")
    if depth == 34:  # random weights, to save a download
        weights = {name: x.numpy() for name, x in oracle.state_dict().items()}
        with pytest.raises(InputError, match="for a deeper ResNet"):
            copy_pretrained_weights(get_parameter_shapes(18), weights)
    pixels = (IMAGES / 255 - oracle.pretrained_cfg["mean"]) / oracle.pretrained_cfg["std"]
    with torch.no_grad():
        x = torch.tensor(pixels).float().permute(0, 3, 1, 2)
        expected_features = oracle.forward_intermediates(
            x, indices=[1, 2, 3], intermediates_only=True
        )
    params = copy_pretrained_weights(get_parameter_shapes(depth), weights)
    for actual, expected in zip(
        Backbone(depth).apply({"params": params}, IMAGES), expected_features, strict=True
    ):
        np.testing.assert_allclose(
            actual, expected.permute(0, 2, 3, 1), atol=1e-5 * expected.max().item()
        )


def test_corrupt_or_incompatible_weights_are_rejected(tmp_path):
    path = tmp_path / "weights.safetensors"
    path.write_text("truncated")
    with pytest.raises(InputError, match=r"Cannot read the weights .*weights\.safetensors"):
        load_weights(str(path))
    safetensors.numpy.save_file({"conv1.weight": np.zeros((64, 3, 7, 7), np.float32)}, path)
    with pytest.raises(InputError, match="is missing or has another shape"):
        copy_pretrained_weights(get_parameter_shapes(), load_weights(str(path)))


@pytest.fixture
def hub_requests(monkeypatch, tmp_path):
    requests = []

    def download(repository, filename, revision):
        requests.append((repository, revision))
        safetensors.numpy.save_file({}, tmp_path / filename)
        return tmp_path / filename

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return requests


@pytest.mark.parametrize(
    "path", ["weights/resnet", "resnet", "./timm/resnet", "/a/b", "~/a@b", "timm/a.safetensors"]
)
def test_a_missing_path_is_never_sent_to_the_hub(hub_requests, path):
    with pytest.raises(InputError, match="no such weights file or directory"):
        load_weights(path)
    assert not hub_requests


def test_downloads_are_pinned(hub_requests):
    for source in ("timm/resnet18.tv_in1k", "timm/resnet50.tv_in1k", "facebook/detr-resnet-50"):
        load_weights(source)
        assert re.fullmatch("[0-9a-f]{40}", hub_requests.pop()[1])
    load_weights("owner/name@v2")
    assert hub_requests == [("owner/name", "v2")]


def test_offline_error_names_the_local_file_option(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"network.*--config\.pretrained"):
        load_weights("timm/resnet18.tv_in1k")
