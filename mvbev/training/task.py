"""The interface between a model family and the training loop."""

import abc
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import grain
from flax import linen as nn
from ml_collections import ConfigDict

from mvbev.errors import InputError
from mvbev.evaluation.split import Split
from mvbev.training.config_rules import OPTIONAL_SETTINGS, ConfigRule


class Stage(NamedTuple):
    """One network to train. `objective` has it as `network`, and maps an example to loss terms."""

    name: str  # of its parameter subtree and workdir subdirectory; empty for the main network
    objective: nn.Module
    examples: grain.MapDataset[tuple]  # infinite
    sampling_rate_multiplier: float = 1.0  # see `make_optimizer`
    output_method: str = "__call__"  # of `network`; extra losses get its result
    is_complete: bool = True  # whether the detector can run with this stage's weights alone


class Task(abc.ABC):
    """A family's stages and splits. The constructor validates, and prepares no dataset."""

    default_threshold = 0.4  # with no validation split; both papers publish this value
    sampling_rate_hz: float  # these two are recorded in the model file
    gsd: float | None = None
    # The keys that a config may leave out, with their defaults.
    optional_settings: ClassVar[dict[str, Any]] = OPTIONAL_SETTINGS

    def __init__(self, config: ConfigDict, builder: Any, test_builder: Any) -> None:
        self.config, self.builder, self.test_builder = config, builder, test_builder

    @staticmethod
    def list_config_rules(config: ConfigDict) -> Iterable[ConfigRule]:
        """Returns the rules for the family's own config keys."""
        return ()

    @abc.abstractmethod
    def iterate_stages(self) -> Iterator[Stage]: ...

    @abc.abstractmethod
    def load_validation_split(self) -> Split: ...

    @abc.abstractmethod
    def load_test_split(self) -> Split: ...


def split_validation(frames: list[int], fraction: float) -> tuple[list[int], list[int]]:
    """Returns training and validation frames. The last validate, as neighbours are correlated."""
    training_count = len(frames) - math.ceil(len(frames) * fraction)
    if training_count < 1:
        raise InputError(
            f"The data has too few labelled training steps ({len(frames)}). Give more, "
            "or set --config.validation_share=0."
        )
    return frames[:training_count], frames[training_count:]


def stream_examples(
    sources: Sequence, make_example: Callable, config: ConfigDict
) -> grain.MapDataset[tuple]:
    """Maps `make_example(source, rng)` over shuffled epochs, deterministically for a seed."""
    dataset = sources if isinstance(sources, grain.MapDataset) else grain.MapDataset.source(sources)
    return dataset.seed(config.seed).shuffle().repeat().random_map(make_example)
