"""Our aerial model, the one to run: a centre-point detector with oriented boxes and headings.

    python -m mvbev.main --config=configs/aerial.py
    python -m mvbev.main --config=configs/aerial.py:kit_ais --data=DIR

docs/results.md has the scores to expect.
"""

from ml_collections import ConfigDict

from mvbev.configs.base import make_base_config

STEPS = {"roads": 600, "scene": 1500, "drone": 5500}
PACKAGED_MODEL = "aerial"  # the weights that come with mvbev


def get_config(dataset: str = "roads") -> ConfigDict:
    config = make_base_config("aerial", "aerial", dataset)

    config.model = {"channels": 48, "frozen_stages": 1, "previous_frame": True}

    config.steps = STEPS.get(dataset, 7000)
    config.batch_size = 8
    config.micro_batch_size = 8  # examples per pass, at most; their gradients add up
    config.learning_rate = 2e-3
    config.encoder_rate = 0.25  # the pretrained ResNet's learning rate multiplier
    config.weight_decay = 1e-2
    config.max_gradient_norm = 1.0
    config.crop = 160
    config.zoom = (0.7, 1.3)
    config.rotate = True
    config.recolour = True
    # That a crop gets a rendered roof, as a hard negative: these training images show few.
    config.roof_probability = 0.5 if dataset in ("kit_ais", "drone") else 0.0

    config.tracker = "ours"  # or the thesis's, with no tracking decoder: "paper"
    if dataset in ("drone", "scene"):
        config.gsd = 0.11  # metres per pixel
        config.pasted_vehicles = 2.5  # the mean per crop
    if dataset == "drone":  # the packaged weights: see `make weights`
        config.rare_class_weight = 1.0  # in the class loss, of every class but the most frequent
        config.crop, config.pasted_vehicles = 192, 3.5  # an articulated bus fits in a crop
        config.learning_rate, config.zoom = 1.5e-3, (0.75, 1.25)
        # On a CPU, one example of four crops is almost twice as fast as four examples.
        config.batch_size, config.crops_per_example = 1, 4
        # The fraction of crops from each group. The `init_from` model labels `unlabelled`.
        config.group_weights = {
            "kit_ais": 0.33,
            "songdo": 0.3,
            "drift": 0.13,
            "road": 0.1,
            "roofs": 0.14,
            "unlabelled": 0.0,
        }
    if dataset == "scene":
        config.init_from, config.learning_rate = PACKAGED_MODEL, 5e-4
        config.test_scene = ""  # another scene.yaml, in place of the end of this one
    return config
