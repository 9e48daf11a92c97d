"""A baseline: `dir.py` with eight pulling heights in place of four.

python -m mvbev.main --config=configs/dir_heights.py:terrace --data=DIR
"""

from ml_collections import ConfigDict

from mvbev.configs.paper import paper_config


def get_config(dataset: str = "demo") -> ConfigDict:
    config = paper_config("dir_heights", directions="rays", dataset=dataset)
    config.model.lifting = "pull(heights=(0.125, 0.375, 0.625, 0.875, 1.125, 1.375, 1.625, 1.875))"
    return config
