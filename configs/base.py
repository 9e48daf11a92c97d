"""The keys that every family's config has, with the values that most of them share."""

from ml_collections import ConfigDict


def make_base_config(family: str, method: str, dataset: str) -> ConfigDict:
    config = ConfigDict({"family": family, "method": method, "dataset": dataset})
    config.validation_share = 0.0  # the end of the training split, on which the threshold is chosen
    config.pretrained = "timm/resnet18.tv_in1k"  # or a local .safetensors file, or "" for none
    config.init_from = ""  # a workdir or a model file
    config.seed = 0
    config.micro_batch_size = 1  # examples per pass, at most; their gradients add up
    config.zoom = (0.8, 1.2)
    config.checkpoint_every = 500

    config.threshold = 0.0  # 0 means the model's own
    config.tracker = "paper"  # the tracker of the family's paper, or "ours"
    config.tracker_options = {}  # those that differ from the defaults: docs/tracker.md
    return config
