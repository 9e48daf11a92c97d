"""A baseline: `dir.py` with MVDet's lifting: each view is warped onto the ground plane.

python -m mvbev.main --config=configs/dir_homography.py:terrace --data=DIR
"""

from ml_collections import ConfigDict

from mvbev.configs.paper import paper_config


def get_config(dataset: str = "demo") -> ConfigDict:
    config = paper_config("dir_homography", directions="rays", dataset=dataset)
    config.model.lifting = "homography"
    return config
