"""TransTrack with oriented boxes: regression, helped by 16 sectors under cross-entropy.

    python -m mvbev.main --config=configs/transtrack_angle_ce.py
    python -m mvbev.main --config=configs/transtrack_angle_ce.py:kit_ais --data=DIR

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from mvbev.configs.thesis import thesis_config


def get_config(dataset: str = "roads", size: str = "small") -> ConfigDict:
    return thesis_config("transtrack_angle_ce", dataset, size, {"model.angle": "ce"})
