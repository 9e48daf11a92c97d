"""TransTrack's detections, with an LSTM in place of its tracking boxes.

    python -m mvbev.main --config=configs/transtrack_lstm.py
    python -m mvbev.main --config=configs/transtrack_lstm.py:kit_ais --data=DIR

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from mvbev.configs.thesis import thesis_config


def get_config(dataset: str = "roads", size: str = "small") -> ConfigDict:
    return thesis_config("transtrack_lstm", dataset, size, {"motion": "lstm"})
