"""How the multi-view networks are trained."""

from collections.abc import Iterator

from ml_collections import ConfigDict

from mvbev.families.multiview.examples import ExampleMaker
from mvbev.families.multiview.loss import MultiViewLoss
from mvbev.families.multiview.network import STRIDE, MultiViewNet
from mvbev.models.directions import MASKS
from mvbev.training.camera_task import RecordingTask
from mvbev.training.config_rules import (
    ConfigRule,
    list_resnet_rules,
    require_choice,
    require_positive,
    require_probability,
)
from mvbev.training.task import Stage, stream_examples


class MultiViewTask(RecordingTask):
    optional_settings = RecordingTask.optional_settings | {
        f"model.{key}": getattr(MultiViewNet, key) for key in ("encoder", "lifting", "fusion")
    }

    @staticmethod
    def list_config_rules(config: ConfigDict) -> Iterator[ConfigRule]:
        yield from list_resnet_rules(config)
        yield from require_positive(config, "cell model.channels")
        yield require_choice(config, "model.directions", [*MASKS, "none"])
        yield require_probability(config, "view_dropout")
        size = config.image_size
        is_valid = len(size) == 2 and all(0 < side <= 8192 and side % STRIDE == 0 for side in size)
        requirement = f"a width and a height, multiples of {STRIDE} up to 8192"
        yield ConfigRule("image_size", is_valid, requirement)

    def iterate_stages(self) -> Iterator[Stage]:
        frames, _ = self.split_frames()
        maker = ExampleMaker.create(self.config, self.recording, frames)
        objective = MultiViewLoss(MultiViewNet(**self.config.model), maker.grid, len(maker.classes))
        steps = self.builder.steps(frames, self.train_views)
        yield Stage("", objective, stream_examples(steps, maker, self.config))
