"""TransTrack with oriented boxes, whose heading is regressed.

    python -m mvbev.main --config=configs/transtrack_angle.py
    python -m mvbev.main --config=configs/transtrack_angle.py:kit_ais --data=DIR

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from mvbev.configs.thesis import thesis_config


def get_config(dataset: str = "roads", size: str = "small") -> ConfigDict:
    return thesis_config("transtrack_angle", dataset, size, {"model.angle": "regression"})
