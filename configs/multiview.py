"""Our multi-view model, the one to run: small, and trained to generalise across rigs.

    python -m mvbev.main --config=configs/multiview.py
    python -m mvbev.main --config=configs/multiview.py:terrace --data=DIR

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from mvbev.configs.paper import paper_config

DEFAULT_PRESET = {"image_size": (512, 288), "cell": 0.2, "steps": 2000}
PRESETS: dict[str, dict] = {
    "terrace": {"image_size": (360, 288), "cell": 0.125, "steps": 3000},
    "scene": {"image_size": (416, 288), "cell": 0.15, "steps": 2000},
    "demo": {"image_size": (192, 128), "cell": 0.2, "steps": 600},
}


def get_config(dataset: str = "demo") -> ConfigDict:
    config = paper_config("multiview", directions="rays", dataset=dataset)
    config.validation_share = 0.1  # also on wildtrack
    config.model = {
        "directions": "rays",
        "channels": 32,
        "frozen_stages": 1,
        "compact": True,
        "fusion": "trust",
    }
    config.batch_size = 1
    config.learning_rate = 2e-3
    config.encoder_rate = 0.1
    config.move_rig = True  # rotate, mirror and translate the cameras together with the people
    config.view_dropout = 0.5  # each view's probability of being left out of an example
    config.recolour = True  # also mirrors the images
    config.tracker = "ours"  # or the paper's: "paper"
    config.update_from_flattened_dict(PRESETS.get(dataset, DEFAULT_PRESET))
    if dataset == "scene":
        config.keep_aspect_ratio = True  # views of another shape get image_size's pixel count
        config.test_scene = ""  # another scene.yaml, in place of the end of this one
    return config
