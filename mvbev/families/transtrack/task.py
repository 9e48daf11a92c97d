"""How TransTrack and its LSTM are trained."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from ml_collections import ConfigDict

from mvbev.configs.thesis import SIZES
from mvbev.errors import InputError
from mvbev.families.transtrack.decoder import ANGLE_VARIANTS
from mvbev.families.transtrack.detector import TILE_MARGIN_PX
from mvbev.families.transtrack.examples import HistoryMaker, PairMaker
from mvbev.families.transtrack.loss import TransTrackLoss
from mvbev.families.transtrack.lstm import MotionLoss, MotionLSTM
from mvbev.families.transtrack.network import TransTrack
from mvbev.models.resnet import BLOCK_COUNTS
from mvbev.training.aerial_task import FlightsTask
from mvbev.training.config_rules import (
    ConfigRule,
    list_resnet_rules,
    require_choice,
    require_multiple_of_32,
    require_non_negative,
    require_positive,
    require_probability,
)
from mvbev.training.task import Stage, stream_examples

SAMPLING_RATE_MULTIPLIER = 0.1  # Deformable DETR's


class TransTrackTask(FlightsTask):
    optional_settings = FlightsTask.optional_settings | {"model.encoder": ""}

    @staticmethod
    def list_config_rules(config: ConfigDict) -> Iterator[ConfigRule]:
        model = config.model
        yield from list_resnet_rules(config)
        yield require_choice(config, "size", SIZES)
        yield require_choice(config, "motion", ["decoder", "lstm", "bilstm"])
        yield require_choice(config, "model.resnet", BLOCK_COUNTS)
        yield require_choice(config, "model.angle", ANGLE_VARIANTS)
        yield from require_positive(config, "histories model.width model.feed_forward model.heads")
        yield from require_positive(config, "model.encoder_layers model.decoder_layers")
        yield from require_non_negative(config, "model.queries heading_weight")
        is_valid = model.angle != "none" or not config.heading_weight
        yield ConfigRule("heading_weight", is_valid, "0 with no angle head")
        is_valid = model.width % math.lcm(32, model.heads) == 0
        yield ConfigRule("model.width", is_valid, "a multiple of 32 and of heads")
        yield require_multiple_of_32(config, "crop", 64)
        yield require_probability(config, "roof_probability")
        yield require_multiple_of_32(config, "tile", 2 * TILE_MARGIN_PX + 32)
        is_valid = config.tile == config.crop or not model.queries
        yield ConfigRule("tile", is_valid, "equal to crop with learned queries")

    def iterate_stages(self) -> Iterator[Stage]:
        """An LSTM trains after the detector, or alone if `init_from` provides the detector."""
        config, segments = self.config, self.load_training_segments()
        history_maker = HistoryMaker.create(config, segments)
        if not history_maker.tracks:
            raise InputError(
                f"No vehicle is in two training frames of {config.dataset}. Use the whole "
                "download, or configs/aerial.py, which needs no tracks."
            )
        if config.motion == "decoder" or not config.init_from:
            pairs = [pair for frames in segments for pair in itertools.pairwise(frames)]
            max_vehicle_count = max(
                len(np.union1d(*(frame.labels.vehicles.ids for frame in pair))) for pair in pairs
            )
            yield Stage(
                "",
                TransTrackLoss(TransTrack(**config.model)),
                stream_examples(pairs, PairMaker(config, max_vehicle_count), config),
                SAMPLING_RATE_MULTIPLIER if config.size == "thesis" else 1,
                output_method="detect",
                is_complete=config.motion == "decoder",
            )
        if config.motion != "decoder":
            objective = MotionLoss(MotionLSTM(bidirectional=config.motion == "bilstm"))
            yield Stage("motion", objective, stream_examples([0], history_maker, config))
