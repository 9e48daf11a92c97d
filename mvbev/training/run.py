"""A run from end to end: check the inputs, train, choose the threshold, evaluate."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
from jax.experimental.multihost_utils import sync_global_devices
from ml_collections import ConfigDict

from mvbev.diagnostics import logger
from mvbev.errors import InputError
from mvbev.evaluation import evaluate
from mvbev.evaluation.evaluate import tune_threshold
from mvbev.evaluation.split import Split
from mvbev.migration import migrate_config
from mvbev.model_file import MODEL_FILE, Model
from mvbev.pipeline.cache import DetectionCache
from mvbev.registry import get_family
from mvbev.tfds_builders import get_builders
from mvbev.tfds_builders.base import SceneFileMixin
from mvbev.training import workdir as workdirs
from mvbev.training.checkpoints import load_checkpoint_params
from mvbev.training.config import EVALUATION_KEYS, apply_overrides
from mvbev.training.config_rules import get_setting
from mvbev.training.initial_weights import InitialWeights
from mvbev.training.step import Params
from mvbev.training.task import Task
from mvbev.training.validation import compute_validation_metrics


def train_and_evaluate(config: ConfigDict, workdir: Path, data_path: Path | None) -> dict[str, Any]:
    """Starts the run, resumes it, or only evaluates it if it has finished.

    Every process trains. Only process 0 evaluates, and the others return no scores.
    """
    if config.get("eval_dataset"):
        raise InputError(
            "--config.eval_dataset needs --mode=eval, as --data names only one dataset."
        )
    config = workdirs.remove_newer_keys(config, workdir)
    task, fingerprint = open_task(config, data_path, workdir)
    scores, model_path = {}, workdir / MODEL_FILE
    if jax.process_index() == 0:
        with workdirs.claim_workdir(workdir, config, data_path, fingerprint) as write_run:
            if not model_path.exists():
                model = _train_model(task, workdir, write_run)
                tune_threshold(model, task.load_validation_split()).save(model_path)
            scores = _evaluate(task, Model.load(workdir), workdir, workdir / "eval")
    elif not model_path.exists():
        _train_model(task, workdir, lambda: None)
    if jax.process_count() > 1:
        sync_global_devices("evaluated")  # a process that exited early would end the others
    return scores


def evaluate_run(
    named_config: ConfigDict,
    overrides: Mapping[str, Any],
    workdir: Path,
    data_path: Path | None,
    output_directory: Path | None,
    checkpoint: int | str | None = None,
) -> dict[str, Any]:
    """Evaluates a run under its stored config, which must have `named_config`'s method."""
    run = workdirs.require_run(workdir)
    stored_config = ConfigDict(run["config"])
    overrides = {"method": named_config.method, "dataset": named_config.dataset, **overrides}
    config = apply_overrides(stored_config, overrides)
    if differences := workdirs.list_config_differences(stored_config, config):
        keys = [
            x for x in EVALUATION_KEYS if x in config or x in ("eval_dataset", "tracker_options")
        ]
        raise InputError(
            f"{workdir} was trained with another config: {'; '.join(differences)}. --mode=eval "
            f"can only change {', '.join(keys)}."
        )
    model, stored_data_path = load_model(workdir, checkpoint), run["data"] and Path(run["data"])
    eval_dataset = get_setting(config, "eval_dataset")
    if not eval_dataset or checkpoint:
        task, _ = open_task(config, (not eval_dataset and data_path) or stored_data_path, workdir)
        model = tune_threshold(model, task.load_validation_split()) if checkpoint else model
    if eval_dataset:
        task = _open_other_dataset(config, overrides, data_path, workdir)
    name = "_".join(str(part) for part in ("eval", eval_dataset, checkpoint) if part)
    return _evaluate(task, model, workdir, output_directory or workdir / name)


def load_model(workdir: Path, checkpoint: int | str | None) -> Model:
    """A checkpoint gets the finished model's threshold, or until then the family's default."""
    if checkpoint is None:
        return Model.load(workdir)
    config = migrate_config(workdirs.require_run(workdir)["config"])
    params = load_checkpoint_params(workdir / "checkpoints", checkpoint)["network"]
    if (workdir / MODEL_FILE).exists():
        model = Model.load(workdir)
        return dataclasses.replace(model, params=model.params | params)
    return _make_model(get_family(config["family"]).load_task_class(), config, params)


def open_task(
    config: ConfigDict, data_path: Path | None, workdir: Path | None = None
) -> tuple[Task, str]:
    """Returns the task and its data's fingerprint. A scene is prepared in `workdir`, if given."""
    if test_scene := config.get("test_scene"):
        builder = _open_builder(config, data_path, workdir, test_share=0)
        test_builder = _open_builder(config, Path(test_scene), workdir, test_share=1)
    else:
        builder = test_builder = _open_builder(config, data_path, workdir)
    task = get_family(config.family).load_task_class()(config, builder, test_builder)
    return task, builder.recording.get_fingerprint(portable=True)


def _open_other_dataset(
    config: ConfigDict, overrides: Mapping[str, Any], data_path: Path | None, workdir: Path
) -> Task:
    """Returns a task whose test split is `eval_dataset`'s, or all of a scene's labelled steps."""
    settings = config.to_dict() | {"dataset": config.eval_dataset, "test_scene": ""}
    if "train_cameras" in config:  # camera numbers and the image shape are the training data's
        settings |= {"train_cameras": (), "keep_aspect_ratio": True}
        settings["eval_cameras"] = config.eval_cameras if "eval_cameras" in overrides else ()
    builder = _open_builder(ConfigDict(settings), data_path, workdir, test_share=1)
    return get_family(config.family).load_task_class()(ConfigDict(settings), builder, builder)


def _open_builder(
    config: ConfigDict, data_path: Path | None, workdir: Path | None, **scene_options: float
) -> Any:
    create_builder: Any = get_builders(get_family(config.family).is_aerial)[config.dataset]
    if issubclass(create_builder, SceneFileMixin):
        scene_options |= {"gsd": config.gsd} if "gsd" in config else {}
        return create_builder(data_path, data_dir=workdir and workdir / "dataset", **scene_options)
    builder = create_builder(data_path)
    if builder.is_rendered:
        logger.warning("%s is a rendered scene, not real footage.", config.dataset)
    return builder


def _make_model(task: Task | type[Task], config: dict[str, Any], params: Params) -> Model:
    gsd = config.get("gsd", task.gsd)
    return Model(config, params, task.default_threshold, task.sampling_rate_hz, gsd)


def _train_model(task: Task, workdir: Path, on_start: Callable[[], None]) -> Model:
    from mvbev.training import loop  # its log writer takes seconds to import where PyTorch is

    initial_weights = InitialWeights(task.config)  # before the dataset's slow preparation
    params = initial_weights.model.params if initial_weights.model else {}
    for stage in task.iterate_stages():
        initial_params, split = initial_weights.create_params(stage), task.load_validation_split()
        is_validated = split.sequences and stage.is_complete and not stage.name
        validate = functools.partial(_validate, task, split) if is_validated else None
        on_start()
        trained = loop.train(stage, initial_params, task.config, workdir / stage.name, validate)
        params = params | {stage.name: trained["network"]} if stage.name else trained["network"]
    return _make_model(task, task.config.to_dict(), params)


def _validate(task: Task, split: Split, params: Params) -> dict[str, float]:
    model = _make_model(task, task.config.to_dict(), params["network"])
    return compute_validation_metrics(
        dataclasses.replace(model, threshold=task.config.threshold or model.threshold), split
    )


def _evaluate(task: Task, model: Model, workdir: Path, output_directory: Path) -> dict[str, Any]:
    threshold = task.config.threshold or model.threshold
    model = dataclasses.replace(model, config=task.config.to_dict(), threshold=threshold)
    fingerprint = task.test_builder.recording.get_fingerprint(portable=False)
    cache = DetectionCache(workdir / "detection_cache", model, fingerprint)
    scores = evaluate.evaluate_model(model, task.load_test_split(), output_directory, cache)
    logger.info("Threshold %s. Scores, tracks and videos are in %s\n", threshold, output_directory)
    return scores
