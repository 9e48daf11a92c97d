"""The paper's baseline, with no viewing directions.

    python -m mvbev.main --config=configs/no_dir.py
    python -m mvbev.main --config=configs/no_dir.py:terrace --data=DIR

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from mvbev.configs.paper import paper_config


def get_config(dataset: str = "demo") -> ConfigDict:
    return paper_config("no_dir", directions="none", dataset=dataset)
