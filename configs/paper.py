"""The multi-view paper's settings, and what each dataset changes. Its three variants share them."""

from ml_collections import ConfigDict

from mvbev.configs.base import make_base_config


def make_small_preset(image_size: tuple[int, int], cell: float, channels: int, steps: int) -> dict:
    """For two CPU cores: a narrower network, and a pretrained encoder that changes little."""
    return {
        "image_size": image_size,
        "cell": cell,
        "model.channels": channels,
        "model.frozen_stages": 1,
        "steps": steps,
        "batch_size": 1,
        "learning_rate": 2e-3,
        "encoder_rate": 0.1,
    }


PRESETS: dict[str, dict] = {
    "wildtrack": {"validation_share": 0.0},
    "multiviewx": {},
    "terrace": make_small_preset((360, 288), cell=0.125, channels=64, steps=2000),
    "wildtrack_twin": make_small_preset((640, 360), cell=0.2, channels=32, steps=500),
    "demo": make_small_preset((192, 128), cell=0.2, channels=32, steps=500),
}


def paper_config(method: str, directions: str, dataset: str) -> ConfigDict:
    config = make_base_config("multiview", method, dataset)
    config.train_cameras = ()  # numbered from 1; none means all
    config.validation_share = 0.1  # the end of the training split, on which the threshold is chosen

    config.image_size = (1280, 720)
    config.cell = 0.1  # metres
    config.model = {"directions": directions, "channels": 128, "frozen_stages": 0}

    config.steps = 2250  # updates: 50 epochs of WILDTRACK's 360 training steps
    config.batch_size = 8
    config.learning_rate = 1e-3
    config.encoder_rate = 1.0  # the pretrained encoder's learning rate multiplier
    config.max_gradient_norm = 0.5
    config.checkpoint_every = 250

    config.eval_cameras = ()  # none means those trained on

    config.update_from_flattened_dict(PRESETS.get(dataset, {}))
    return config
