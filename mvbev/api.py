"""mvbev from Python. The commands are made of the same calls."""

# ruff: noqa: E402
import logging

_root_handlers = logging.root.handlers[:]  # importing Orbax adds one, which is removed below

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flax import linen as nn
from ml_collections import ConfigDict

from mvbev.components import register_component
from mvbev.datasets.recording import Flights, Recording, Shot
from mvbev.diagnostics import Diagnostic
from mvbev.errors import InputError
from mvbev.evaluation.scoring import score_files, score_tracks
from mvbev.evaluation.split import Sequences
from mvbev.families.multiview.views import make_network_input
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area
from mvbev.jobs.live import LiveUpdate
from mvbev.jobs.outputs import TrackResult
from mvbev.jobs.track import track
from mvbev.metrics.table import format_scores
from mvbev.model_file import Model, pack_model
from mvbev.models.encoders import apply_resnet
from mvbev.pipeline.detector import Detector, LiveTracker
from mvbev.records import Detections, Labels, Step, Tracked, Tracks, Vehicles
from mvbev.registry import FAMILIES, Family
from mvbev.runtime import configure_process
from mvbev.tfds_builders import register_builder
from mvbev.training import run
from mvbev.training.aerial_task import FlightsTask
from mvbev.training.camera_task import RecordingTask
from mvbev.training.config import load_config
from mvbev.training.task import Stage, stream_examples
from mvbev.training.workdir import get_default_workdir
from mvbev.viz.video import draw, write_video

logging.root.handlers[:] = _root_handlers

__all__ = [
    "Area",
    "Camera",
    "Detections",
    "Detector",
    "Diagnostic",
    "Family",
    "Flights",
    "FlightsTask",
    "InputError",
    "Labels",
    "LiveTracker",
    "LiveUpdate",
    "Model",
    "Recording",
    "RecordingTask",
    "Result",
    "Shot",
    "Stage",
    "Step",
    "TrackResult",
    "Tracked",
    "Tracks",
    "Vehicles",
    "apply_resnet",
    "configure_process",
    "draw",
    "evaluate",
    "load_model",
    "load_test_split",
    "make_network_input",
    "pack_model",
    "register_component",
    "register_dataset",
    "register_family",
    "register_fusion",
    "score_files",
    "score_tracks",
    "stream_examples",
    "track",
    "train",
    "write_video",
]

PathLike = str | Path
Overrides = Mapping[str, Any]


class Result(NamedTuple):
    workdir: Path
    scores: dict[str, Any]  # as in metrics.json

    def __str__(self) -> str:
        return format_scores(self.scores)


def train(
    config: str | ConfigDict,
    overrides: Overrides | None = None,
    *,
    data: PathLike | None = None,
    workdir: PathLike | None = None,
) -> Result:
    """Starts, resumes or only evaluates a run. A text `config` is FILE[:DATASET]."""
    loaded_config = load_config(config, overrides)
    run_directory = _expand_path(workdir) or get_default_workdir(loaded_config)
    return Result(
        run_directory, run.train_and_evaluate(loaded_config, run_directory, _expand_path(data))
    )


def evaluate(
    config: str | ConfigDict,
    overrides: Overrides | None = None,
    *,
    data: PathLike | None = None,
    workdir: PathLike | None = None,
    out: PathLike | None = None,
    checkpoint: int | str | None = None,
) -> Result:
    """Evaluates a finished run again, or its `checkpoint`: a step, or "best"."""
    overrides = overrides or {}
    named_config = load_config(config, {x: overrides[x] for x in overrides.keys() & {"dataset"}})
    run_directory = _expand_path(workdir) or get_default_workdir(named_config)
    scores = run.evaluate_run(
        named_config,
        overrides,
        run_directory,
        _expand_path(data),
        _expand_path(out),
        checkpoint,
    )
    return Result(run_directory, scores)


def load_model(path: PathLike, checkpoint: int | str | None = None) -> Model:
    """Opens a model file or a workdir, or a workdir's `checkpoint`: a step, or "best".

    These hold arrays and JSON, and never code.
    """
    return run.load_model(Path(path).expanduser(), checkpoint)


def load_test_split(
    config: str | ConfigDict, data: PathLike | None = None
) -> tuple[Sequences, Area | None]:
    """Returns each sequence's steps, and the floor's area if they have cameras."""
    task, _ = run.open_task(load_config(config), _expand_path(data))
    return task.load_test_split()[:2]


def register_family(name: str, family: Family) -> None:
    """Makes `config.family = name` train with `family.task` and detect with `family.detector`."""
    FAMILIES[name] = family


def register_fusion(name: str, layer: type[nn.Module]) -> None:
    """Makes `config.model.fusion = name` fuse the views with `layer`. See `pull_each`."""
    register_component("fusion", name, layer)


def register_dataset(
    name: str, read: Callable[[Path], Recording | Flights], *, aerial: bool = False
) -> None:
    """Makes `config.dataset = name` read --data with `read`, which returns `Flights` if aerial."""
    register_builder(name, read, aerial)


def _expand_path(path: PathLike | None) -> Path | None:
    return Path(path).expanduser() if path else None
