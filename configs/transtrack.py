"""The aerial thesis's baseline: TransTrack.

    python -m mvbev.main --config=configs/transtrack.py
    python -m mvbev.main --config=configs/transtrack.py:kit_ais --data=DIR

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from mvbev.configs.thesis import thesis_config


def get_config(dataset: str = "roads", size: str = "small") -> ConfigDict:
    return thesis_config("transtrack", dataset, size)
