"""The paper's simplified variant: every feature cell is told the camera's optical axis.

    python -m mvbev.main --config=configs/dir_axis.py
    python -m mvbev.main --config=configs/dir_axis.py:terrace --data=DIR

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from mvbev.configs.paper import paper_config


def get_config(dataset: str = "demo") -> ConfigDict:
    return paper_config("dir_axis", directions="axis", dataset=dataset)
