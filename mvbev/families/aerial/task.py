"""How our aerial model is trained."""

import collections
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from mvbev.families.aerial.examples import AugmentedCropMaker, CropMaker
from mvbev.families.aerial.loss import AerialLoss
from mvbev.families.aerial.network import AerialNet
from mvbev.families.aerial.pasting import Paster
from mvbev.families.aerial.self_training import label_step
from mvbev.model_file import Model
from mvbev.training.aerial_crops import Frame
from mvbev.training.aerial_task import FlightsTask
from mvbev.training.config_rules import (
    ConfigRule,
    list_resnet_rules,
    require_multiple_of_32,
    require_non_negative,
    require_probability,
)
from mvbev.training.task import Stage, stream_examples

MAX_CROP_VEHICLE_COUNT = 40  # further ones are neither positives nor negatives
RARE_CLASS_WEIGHT = 4.0  # in the class loss, of every class but the most frequent
WEIGHTED_FRAME_COUNT = 4000  # the length of an epoch with `group_weights`


class AerialTask(FlightsTask):
    default_threshold = 0.55  # the best on KIT AIS's training sequences, held out in turn
    optional_settings = FlightsTask.optional_settings | {"model.encoder": AerialNet.encoder}

    def __init__(self, config: ConfigDict, builder: Any, test_builder: Any) -> None:
        super().__init__(config, builder, test_builder)
        self.gsd = config.get("gsd", self.gsd)

    @staticmethod
    def list_config_rules(config: ConfigDict) -> Iterator[ConfigRule]:
        yield from list_resnet_rules(config)
        if "pasted_vehicles" in config:
            yield from require_non_negative(config, "pasted_vehicles")
        yield require_multiple_of_32(config, "crop", 64)
        yield require_probability(config, "roof_probability")
        yield ConfigRule("model.channels", config.model.channels >= 2, "2 or more")

    def iterate_stages(self) -> Iterator[Stage]:
        frames = [frame for segment in self.load_training_segments() for frame in segment]
        class_names: tuple[str, ...] = ()
        counts = collections.Counter(name for frame in frames for name in frame.classes if name)
        maker: CropMaker | AugmentedCropMaker
        if "pasted_vehicles" in self.config:
            class_names = tuple(sorted(counts)) if len(counts) > 1 else ()
            paster = Paster(frames, self.gsd, np.random.default_rng(self.config.seed))
            maker = AugmentedCropMaker(self.config, MAX_CROP_VEHICLE_COUNT, class_names, paster)
        else:
            maker = CropMaker(self.config, max(1, *(len(x.labels.directed) for x in frames)))
        if "group_weights" in self.config:
            frames = self._repeat_by_weight([*frames, *self._label_unlabelled_frames()])
        rare_weight = self.config.get("rare_class_weight", RARE_CLASS_WEIGHT)
        weights = tuple(rare_weight if counts[x] < max(counts.values()) else 1 for x in class_names)
        objective = AerialLoss(AerialNet(**self.config.model, class_names=class_names), weights)
        examples = stream_examples(frames, maker, self.config)
        if crop_count := self.config.get("crops_per_example"):
            examples = examples.batch(crop_count)
        yield Stage("", objective, examples)

    def _label_unlabelled_frames(self) -> Iterator[Frame]:
        if self.config.group_weights.unlabelled:
            model, flights = Model.load(Path(self.config.init_from)), self.builder.recording
            frames = [x for x in flights.frames("train") if flights.shots[x].labels is None]
            for name, steps in self.builder.sequences(frames).items():
                yield from (label_step(model, step, name) for step in steps)

    def _repeat_by_weight(self, frames: list[Frame]) -> list[Frame]:
        """A frame's group is its sequence's name, up to any hyphen."""
        groups = collections.defaultdict(list)
        for frame in frames:
            groups[frame.sequence.partition("-")[0]].append(frame)
        return [
            group[index % len(group)]
            for name, group in groups.items()
            for index in range(round(WEIGHTED_FRAME_COUNT * self.config.group_weights[name]))
        ]
