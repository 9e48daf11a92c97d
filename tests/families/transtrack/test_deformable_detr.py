"""Compares the detector with `transformers`' Deformable DETR, loaded from a saved checkpoint."""

import jax
import numpy as np
import pytest

from mvbev.errors import InputError
from mvbev.families.transtrack.loss import TransTrackLoss
from mvbev.families.transtrack.network import TransTrack
from mvbev.geometry.boxes import get_centres
from mvbev.models.losses import VehicleTargets
from mvbev.models.pretrained import copy_pretrained_weights, load_weights
from mvbev.models.resnet import IMAGENET_MEAN, IMAGENET_STD
from mvbev.training.config import load_config

pytestmark = pytest.mark.torch

IMAGES = np.random.default_rng(0).integers(256, size=(2, 96, 160, 3), dtype=np.uint8)
SHALLOW = {"size": "thesis", "model.encoder_layers": "2", "model.decoder_layers": "3"}
NETWORK = TransTrack(**load_config("transtrack_reid", SHALLOW).model)


def save_oracle(directory, **config_fields):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.DeformableDetrConfig(encoder_layers=2, decoder_layers=3, **config_fields)
    oracle = transformers.DeformableDetrForObjectDetection(config).eval()
    for name, value in oracle.state_dict().items():  # initial 0s and 1s would hide errors
        if value.is_floating_point():
            value += torch.randn_like(value) * (0.1 if value.ndim == 1 else 0.01)
            if name.endswith("running_var"):
                value.abs_()
    oracle.save_pretrained(directory)
    return oracle


@pytest.fixture(scope="module")
def initial_params():
    targets = VehicleTargets(np.ones((2, 1), bool), np.ones((2, 1, 4)), np.ones((2, 1, 3)), None)
    shapes = jax.eval_shape(TransTrackLoss(NETWORK).init, jax.random.key(0), IMAGES, targets)
    params = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes["params"])
    params["network"]["encoder"]["combine"]["kernel"] = np.eye(512, 256, dtype=np.float32)
    return params


def test_outputs_of_every_layer_equal_transformers(tmp_path, initial_params):
    import torch

    oracle = save_oracle(tmp_path, with_box_refine=True, num_queries=500, num_labels=1)
    pixels = torch.tensor((IMAGES / 255 - IMAGENET_MEAN) / IMAGENET_STD).float()
    with torch.no_grad():
        expected = oracle(pixels.permute(0, 3, 1, 2))

    def detect(network):
        pyramid = network.backbone(IMAGES)
        return network.detect(pyramid, pyramid)[0].layers

    params = copy_pretrained_weights(initial_params, load_weights(str(tmp_path)))["network"]
    layers = jax.jit(lambda p: NETWORK.apply({"params": p}, method=detect))(params)
    for index, layer in enumerate(layers):
        boxes = np.concatenate([get_centres(layer.boxes) + 0.5, layer.boxes[..., 2:]], -1)
        expected_boxes = expected.intermediate_reference_points[:, index].numpy()
        np.testing.assert_allclose(boxes, expected_boxes * [160, 96, 160, 96], atol=0.01)
        np.testing.assert_allclose(
            layer.features, expected.intermediate_hidden_states[:, index], atol=1e-3
        )
    assert expected.logits.std() > 0.05
    np.testing.assert_allclose(layers[-1].logits, expected.logits[..., 0], atol=1e-3)


def test_coco_checkpoint_initializes_all_compatible_parameters(tmp_path, initial_params):
    oracle = save_oracle(tmp_path, num_queries=300, num_labels=91)
    params = copy_pretrained_weights(initial_params, load_weights(str(tmp_path)))["network"]
    queries = params["object_queries"]["embedding"]
    np.testing.assert_array_equal(
        queries[:300], oracle.model.query_position_embeddings.weight.detach()
    )
    assert queries.shape == (500, 512) and not params["detection"]["class_embed_2"]["bias"].any()
    box_bias = oracle.bbox_embed[2].layers[2].bias.detach()
    for decoder in (params["detection"], params["tracking"]):
        np.testing.assert_array_equal(decoder["bbox_embed_2"]["layers_2"]["bias"], box_bias)
    assert params["identity"]["decoder"]["layers_2"]["fc1"]["kernel"].any()


def test_two_stage_checkpoint_is_rejected(tmp_path, initial_params):
    save_oracle(tmp_path, two_stage=True, with_box_refine=True)
    with pytest.raises(InputError, match="one-stage Deformable DETR"):
        copy_pretrained_weights(initial_params, load_weights(str(tmp_path)))
