"""A baseline: `dir.py` with a ResNet-50 encoder.

python -m mvbev.main --config=configs/dir_resnet50.py:terrace --data=DIR
"""

from ml_collections import ConfigDict

from mvbev.configs.paper import paper_config


def get_config(dataset: str = "demo") -> ConfigDict:
    config = paper_config("dir_resnet50", directions="rays", dataset=dataset)
    config.model.encoder, config.pretrained = "resnet50", "timm/resnet50.tv_in1k"
    return config
