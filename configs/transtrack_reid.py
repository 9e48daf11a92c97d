"""TransTrack with a third decoder, whose embeddings join the matching.

    python -m mvbev.main --config=configs/transtrack_reid.py
    python -m mvbev.main --config=configs/transtrack_reid.py:kit_ais --data=DIR

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from mvbev.configs.thesis import thesis_config


def get_config(dataset: str = "roads", size: str = "small") -> ConfigDict:
    return thesis_config("transtrack_reid", dataset, size, {"model.reid": True})
