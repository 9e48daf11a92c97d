"""The multi-view paper's model: each feature cell is told its own viewing ray.

    python -m mvbev.main --config=configs/dir.py
    python -m mvbev.main --config=configs/dir.py:terrace --data=DIR

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from mvbev.configs.paper import paper_config


def get_config(dataset: str = "demo") -> ConfigDict:
    return paper_config("dir", directions="rays", dataset=dataset)
