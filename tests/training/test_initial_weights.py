import grain
import numpy as np
import pytest
from flax import linen as nn
from ml_collections import ConfigDict

from mvbev.errors import InputError
from mvbev.model_file import Model
from mvbev.training.initial_weights import InitialWeights
from mvbev.training.task import Stage


class Loss(nn.Module):
    network: nn.Module

    def __call__(self, x):
        return {"loss": self.network(x).sum()}


def create_params(tmp_path, source_params, *layers):
    Model({"family": "multiview"}, source_params, 0.5).save(tmp_path / "model")
    config = ConfigDict({"init_from": str(tmp_path / "model"), "pretrained": "", "seed": 0})
    stage = Stage("", Loss(nn.Sequential(layers)), grain.MapDataset.source([(np.ones((1, 2)),)]))
    return InitialWeights(config).create_params(stage)["network"]


def test_init_from_loads_what_matches_and_lists_the_rest(tmp_path, caplog):
    source = {name: {"kernel": np.full((2, 2), 7.0)} for name in ("layers_0", "layers_1", "old")}
    params = create_params(tmp_path, source, nn.Dense(2, False), nn.Dense(3, False))
    assert (params["layers_0"]["kernel"] == 7).all() and params["layers_1"]["kernel"].max() < 7
    assert "random values: layers_1." in caplog.text and "not used: layers_1, old." in caplog.text


@pytest.mark.parametrize(
    ("layer", "message"), [(nn.Dense(2), "another network"), (nn.BatchNorm(False), "batch_stats")]
)
def test_an_unusable_start_is_rejected(tmp_path, layer, message):
    with pytest.raises(InputError, match=message):
        create_params(tmp_path, {"old": {"kernel": np.ones(1)}}, layer)
