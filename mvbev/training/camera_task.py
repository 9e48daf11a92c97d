"""What the tasks of all multi-camera families share."""

from collections.abc import Sequence

from ml_collections import ConfigDict

from mvbev.datasets.recording import Recording
from mvbev.errors import InputError
from mvbev.evaluation.split import Split
from mvbev.scenes.timeline import GROUND_RATE_HZ
from mvbev.tfds_builders.multiview import RecordingBuilder
from mvbev.training.task import Task, split_validation


class RecordingTask(Task):
    """The splits of a dataset with calibrated cameras. A family adds `iterate_stages`."""

    sampling_rate_hz = GROUND_RATE_HZ

    def __init__(
        self, config: ConfigDict, builder: RecordingBuilder, test_builder: RecordingBuilder
    ) -> None:
        super().__init__(config, builder, test_builder)
        self.recording, test = builder.recording, test_builder.recording
        if not any(test.labels[frame] for frame in test.frames("test")):
            raise InputError(
                f"The --data directory has no labels from frame {test.first_test_frame} "
                "on, which is the test split. Use the whole download."
            )
        self.train_views = _select_views(config.train_cameras, self.recording)
        self.test_views = _select_views(
            config.eval_cameras or config.train_cameras * (test_builder is builder), test
        )

    def load_validation_split(self) -> Split:
        frames = self.split_frames()[1]
        steps = (
            {self.config.dataset: self.builder.steps(frames, self.train_views)} if frames else {}
        )
        return Split(steps, self.recording.area)

    def load_test_split(self) -> Split:
        test = self.test_builder.recording
        steps = self.test_builder.steps(test.frames("test"), self.test_views)
        return Split({self.config.dataset: steps}, test.area, test.is_model_labelled)

    def split_frames(self) -> tuple[list[int], list[int]]:
        """Returns the labelled training frames, and the validation frames."""
        labelled = [
            frame for frame in self.recording.frames("train") if self.recording.labels[frame]
        ]
        return split_validation(labelled, self.config.validation_share)


def _select_views(camera_numbers: Sequence[int], recording: Recording) -> list[int]:
    """Converts a config's camera numbers, which count from 1, to view indices."""
    valid_numbers = range(1, len(recording.cameras) + 1)
    if len(set(camera_numbers) & set(valid_numbers)) < len(camera_numbers):
        raise InputError(
            f"Cannot use cameras {list(camera_numbers)}. Set train_cameras and eval_cameras to "
            f"different numbers from 1 to {len(valid_numbers)}."
        )
    return [number - 1 for number in camera_numbers or valid_numbers]
