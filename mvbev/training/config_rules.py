"""Rules that reject unusable settings before anything is prepared or compiled."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ml_collections import ConfigDict

OPTIONAL_SETTINGS: dict[str, Any] = {
    "optimizer": "adamw",
    "schedule": "one_cycle",
    "weight_decay": 0.0,
    "extra_losses": "",
    "augmentations": "",
    "eval_every": 0,  # 0 means `checkpoint_every`
    "keep_checkpoints": 2,
    "eval_dataset": "",
    "test_scene": "",
}


class ConfigRule(NamedTuple):
    key: str
    is_satisfied: bool
    requirement: str  # completes "must be ..."


def get_setting(config: ConfigDict, key: str) -> Any:
    """Returns the value of one of `OPTIONAL_SETTINGS`."""
    return config.get(key, OPTIONAL_SETTINGS[key])


def list_common_rules(config: ConfigDict) -> Iterator[ConfigRule]:
    """Yields the rules for keys that the training loop and the evaluation read."""
    yield require_choice(config, "tracker", ["ours", "paper"])
    yield from require_positive(config, "steps batch_size micro_batch_size checkpoint_every")
    yield from require_positive(config, "learning_rate max_gradient_norm")
    yield from require_non_negative(config, "encoder_rate weight_decay eval_every")
    yield from require_positive(config, "keep_checkpoints")
    is_valid = config.dataset == "scene" or not config.test_scene
    yield ConfigRule("test_scene", is_valid, "empty unless the dataset is scene")
    is_valid = config.validation_share or not config.eval_every
    yield ConfigRule("eval_every", is_valid, "0 while validation_share is 0")
    for key in ("validation_share", "threshold"):
        yield ConfigRule(key, 0 <= config[key] < 1, "at least 0 and below 1")
    yield ConfigRule("seed", 0 <= config.seed < 2**32, "from 0 to 2^32 - 1")


def list_resnet_rules(config: ConfigDict) -> Iterator[ConfigRule]:
    """Yields the rules of a ResNet that trains on zoomed images."""
    zoom = config.zoom
    yield ConfigRule(
        "zoom", len(zoom) == 2 and 0.25 <= zoom[0] <= zoom[1] <= 4, "a range in 0.25,4"
    )
    yield ConfigRule("model.frozen_stages", 0 <= config.model.frozen_stages <= 3, "from 0 to 3")


def require_probability(config: ConfigDict, key: str) -> ConfigRule:
    return ConfigRule(key, 0 <= config.get(key, 0) <= 1, "from 0 to 1")


def require_multiple_of_32(config: ConfigDict, key: str, minimum: int) -> ConfigRule:
    is_valid = minimum <= config[key] <= 2048 and config[key] % 32 == 0
    return ConfigRule(key, is_valid, f"a multiple of 32, {minimum} to 2048")


def require_positive(config: ConfigDict, keys: str) -> Iterator[ConfigRule]:
    return (ConfigRule(key, 0 < config[key] < math.inf, "positive") for key in keys.split())


def require_non_negative(config: ConfigDict, keys: str) -> Iterator[ConfigRule]:
    return (ConfigRule(key, 0 <= config[key] < math.inf, "0 or more") for key in keys.split())


def require_choice(
    config: ConfigDict, key: str, choices: Iterable, may_be_empty: bool = False
) -> ConfigRule:
    *others, last = choices
    requirement = f"one of {', '.join(map(str, others))} or {last}"
    return ConfigRule(key, config[key] in (*others, last, *[""] * may_be_empty), requirement)
