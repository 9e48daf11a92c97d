"""TransTrack's training examples: crops of two consecutive frames, and track histories."""

import dataclasses

import numpy as np
from jaxtyping import Float, UInt8
from ml_collections import ConfigDict

from mvbev.families.transtrack.lstm import FORECAST_LENGTH, HISTORY_LENGTH
from mvbev.geometry import oriented
from mvbev.models.losses import VehicleTargets
from mvbev.training.aerial_crops import Cropper, Frame, add_jitter, warp_crop
from mvbev.training.augmentation import sample_linear_transform

JITTER_STD_PX = 1.5  # added to the real camera motion between the two frames
BOX_NOISE_STD_PX = 0.7  # simulates a detector's localization error


class PairMaker(Cropper):
    """Samples the same crop from two consecutive frames."""

    def __call__(
        self, pair: tuple[Frame, Frame], rng: np.random.Generator
    ) -> tuple[UInt8[np.ndarray, "2 s s 3"], VehicleTargets]:
        affine, color_transform = self._sample_transforms(pair[1], rng)
        size, roof = self.config.crop, self._sample_roof(pair[1], affine, rng)
        ids = np.union1d(*(frame.labels.vehicles.ids for frame in pair))
        images, targets = [], []
        for step, labels, *_ in pair:
            jittered = add_jitter(affine, JITTER_STD_PX, rng)
            images.append(warp_crop(step.images[0], jittered, size, color_transform, roof))
            targets.append(self._make_targets(labels, jittered, ids))
        return np.stack(images), VehicleTargets(*map(np.stack, zip(*targets, strict=True)))


@dataclasses.dataclass(frozen=True)
class HistoryMaker:
    """Samples `config.histories` track segments, each split into past and future boxes."""

    config: ConfigDict
    tracks: list[Float[np.ndarray, "_steps 9"]]  # box, step index, time, shape

    def __call__(
        self, _: int, rng: np.random.Generator
    ) -> tuple[Float[np.ndarray, "n 11 6"], Float[np.ndarray, "n 5 4"]]:
        history_count = self.config.histories
        lengths = np.array([len(track) - 1 for track in self.tracks])
        rows = np.full((history_count, HISTORY_LENGTH + FORECAST_LENGTH, 9), np.nan)
        indices = rng.choice(len(lengths), history_count, p=lengths / lengths.sum())
        for row, track in zip(rows, (self.tracks[index] for index in indices), strict=True):
            split_index = rng.integers(1, len(track))
            # Oversamples short histories, which are the hardest to forecast from.
            past_length = min(int(rng.integers(1, 2 * HISTORY_LENGTH)), HISTORY_LENGTH)
            past, future = track[:split_index][::-1][:past_length], track[split_index:]
            step_offsets = (future[:, 4] - past[0, 4]).astype(int)
            step_offsets = step_offsets[step_offsets <= FORECAST_LENGTH]
            row[: len(past)] = past
            row[HISTORY_LENGTH - 1 + step_offsets] = future[: len(step_offsets)]
            linear = sample_linear_transform(self.config.zoom, self.config.rotate, rng)
            row[:, :4] = oriented.transform_boxes(
                np.c_[linear, np.zeros(2)], row[:, :4], row[:, 6:]
            )[0]
        histories = rows[:, :HISTORY_LENGTH, :6]
        histories[..., :4] += rng.normal(0, BOX_NOISE_STD_PX, (history_count, HISTORY_LENGTH, 4))
        histories[..., 2:4] = histories[..., 2:4].clip(1)
        return histories.astype(np.float32), rows[:, HISTORY_LENGTH:, :4].astype(np.float32)

    @classmethod
    def create(cls, config: ConfigDict, sequences: list[list[Frame]]) -> "HistoryMaker":
        tracks: dict[tuple[int, int], list] = {}
        for sequence_index, frames in enumerate(sequences):
            for step_index, (step, (vehicles, _), *_) in enumerate(frames):
                for vehicle_id, box, shape in zip(*vehicles, strict=True):
                    tracks.setdefault((sequence_index, vehicle_id), []).append(
                        [*box, step_index, step.time, *shape]
                    )
        return cls(config, [np.array(rows) for rows in tracks.values() if len(rows) > 1])
