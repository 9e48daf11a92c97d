"""The aerial thesis's settings, and what the small size changes. Its seven systems share them."""

from ml_collections import ConfigDict

from mvbev.configs.base import make_base_config

SIZES: dict[str, dict] = {
    "thesis": {},
    "small": {  # for two CPU cores
        "model.resnet": 18,
        "model.width": 128,
        "model.feed_forward": 256,
        "model.heads": 4,
        "model.encoder_layers": 1,
        "model.decoder_layers": 2,
        "model.queries": 0,
        "model.axis": True,
        "pretrained": "timm/resnet18.tv_in1k",
        "crop": 160,
        "tile": 448,
        "zoom": (0.7, 1.3),
        "rotate": True,
        "recolour": True,
        "histories": 16,
        "micro_batch_size": 4,
        "learning_rate": 1e-3,
        "encoder_rate": 0.3,
    },
}
SMALL_STEPS = {"kit_ais": 8000, "roads": 1200}


def thesis_config(method: str, dataset: str, size: str, changes: dict | None = None) -> ConfigDict:
    config = make_base_config("transtrack", method, dataset)
    config.size = size

    config.model = {
        "resnet": 50,
        "frozen_stages": 1,
        "width": 256,
        "feed_forward": 1024,
        "heads": 8,
        "encoder_layers": 6,
        "decoder_layers": 6,
        "queries": 500,  # per tile; 0 takes them from the image, in two stages
        "angle": "none",  # or regression, ce or focal
        "axis": False,  # a head of its own gives a vehicle's axis, and the angle picks its front
        "reid": False,
    }
    config.motion = "decoder"  # what gives the tracking boxes; or lstm or bilstm
    config.pretrained = "timm/resnet50.tv_in1k"  # or a Deformable DETR checkpoint, or "" for none

    config.steps = 4725  # updates: 150 epochs of KIT AIS's 126 pairs of training frames
    config.batch_size = 4
    config.histories = 120  # track histories in an LSTM's example: 400 epochs in those updates
    config.learning_rate = 2e-4
    config.encoder_rate = 0.1  # the pretrained ResNet's learning rate multiplier
    config.weight_decay = 1e-4
    config.max_gradient_norm = 0.1
    config.crop = 640
    config.rotate = False
    config.recolour = False
    # That a crop gets a rendered roof, as a hard negative. The thesis has none.
    config.roof_probability = 0.5 if (size, dataset) == ("small", "kit_ais") else 0.0

    config.tile = 640
    config.heading_weight = 0.0  # the association cost of a 180 degree heading change

    config.update_from_flattened_dict(SIZES.get(size, {}) | (changes or {}))
    if size == "small":
        config.steps = SMALL_STEPS.get(dataset, config.steps)
    return config
