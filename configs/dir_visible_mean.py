"""A baseline: `dir.py` with the mean over only the views that see a voxel.

python -m mvbev.main --config=configs/dir_visible_mean.py:terrace --data=DIR
"""

from ml_collections import ConfigDict

from mvbev.configs.paper import paper_config


def get_config(dataset: str = "demo") -> ConfigDict:
    config = paper_config("dir_visible_mean", directions="rays", dataset=dataset)
    config.model.fusion = "visible_mean"
    return config
