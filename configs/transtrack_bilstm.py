"""TransTrack's detections, with a two-directional LSTM in place of its tracking boxes.

    python -m mvbev.main --config=configs/transtrack_bilstm.py
    python -m mvbev.main --config=configs/transtrack_bilstm.py:kit_ais --data=DIR

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from mvbev.configs.thesis import thesis_config


def get_config(dataset: str = "roads", size: str = "small") -> ConfigDict:
    return thesis_config("transtrack_bilstm", dataset, size, {"motion": "bilstm"})
