"""The training loop: updates, logs, validation, checkpoints, stopping and resuming."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable
from pathlib import Path

import grain
import jax
import numpy as np
from clu import metrics
from jax.experimental.multihost_utils import process_allgather
from ml_collections import ConfigDict
from tqdm import tqdm

from mvbev.components import get_component, parse_components
from mvbev.errors import InputError, Stopped, catch_signals
from mvbev.training import step
from mvbev.training.batches import compute_pass_shape, iterate_micro_batches
from mvbev.training.checkpoints import Checkpoints
from mvbev.training.config_rules import get_setting
from mvbev.training.logs import TrainingLog
from mvbev.training.optimizers import make_optimizer
from mvbev.training.task import Stage

LOG_INTERVAL_STEPS = 10
BEST_METRIC = "moda"  # every dataset has it, with or without identities


def train(
    stage: Stage,
    params: step.Params,
    config: ConfigDict,
    workdir: Path,
    validate: Callable[[step.Params], dict[str, float]] | None = None,
) -> step.Params:
    """Resumes from the newest checkpoint in `workdir`, or else starts from `params`.

    `validate` returns the metrics of some parameters, including `BEST_METRIC`.
    """
    schedule = get_component("schedule", get_setting(config, "schedule"))(
        config.steps, config.learning_rate
    )
    optimizer = make_optimizer(
        schedule,
        config.max_gradient_norm,
        config.encoder_rate,
        get_setting(config, "weight_decay"),
        stage.sampling_rate_multiplier,
        get_setting(config, "optimizer"),
    )
    state, gradient_sum = step.initialize_state(optimizer, params)
    checkpoints = Checkpoints(workdir / "checkpoints", get_setting(config, "keep_checkpoints"))
    state, start_step = checkpoints.restore(state)
    objective, examples = _apply_components(stage, config)
    batches = iterate_micro_batches(examples, config, start_step)
    pass_count, unlogged_terms = compute_pass_shape(config)[0], []
    eval_every = get_setting(config, "eval_every") or config.checkpoint_every
    with (
        contextlib.closing(TrainingLog(workdir / "logs", params, start_step)) as log,
        tqdm(
            range(start_step + 1, config.steps + 1),
            "Training",
            config.steps,
            initial=start_step,
            disable=jax.process_index() > 0,
        ) as progress,
        catch_signals(is_interruptible=True) as signals,
    ):
        interval_start_s = time.monotonic()
        for step_number in progress:
            for batch in itertools.islice(batches, pass_count):
                gradient_sum, terms, images = step.add_gradients(
                    objective, state.params, gradient_sum, batch
                )
                unlogged_terms.append(terms)
            is_last, norms = step_number == config.steps, {}
            should_log = is_last or step_number % LOG_INTERVAL_STEPS == 0
            if should_log:  # before the update, which reuses the gradients' memory
                norms = step.compute_norms(state.params, gradient_sum)
            state, gradient_sum = step.apply_gradients(optimizer, state, gradient_sum)

            stop_signal = _gather_signal(signals, step_number)
            should_evaluate = is_last or step_number % eval_every == 0
            should_save = (
                stop_signal or should_evaluate or step_number % config.checkpoint_every == 0
            )
            if not (should_log or should_save):
                continue
            values = _average_terms(jax.device_get(unlogged_terms), pass_count)
            example_count = len(unlogged_terms) // pass_count * config.batch_size
            values["examples_per_second"] = example_count / (time.monotonic() - interval_start_s)
            values |= jax.device_get(norms) | {"learning_rate": float(schedule(step_number - 1))}
            log.write_scalars(step_number, "train", values)
            progress.set_postfix(loss=f"{values['loss']:.2f}", refresh=False)
            if not math.isfinite(values["loss"]) or (should_save and not step.is_finite(state)):
                raise InputError(
                    f"The loss or the weights are not finite by step {step_number}, so they "
                    "are not saved. Train in a new workdir with a lower --config.learning_rate."
                )
            if should_evaluate:
                log.write_images(step_number, jax.device_get(images))
            if should_evaluate and validate and jax.process_index() == 0:
                scores = validate(jax.device_get(state.params))
                log.write_scalars(step_number, "validation", scores)
                checkpoints.record_score(step_number, scores[BEST_METRIC])
            if should_save:
                checkpoints.save(step_number, state)
            if stop_signal:
                raise Stopped(stop_signal, f"Saved step {step_number} in {workdir}.")
            unlogged_terms, interval_start_s = [], time.monotonic()
    return jax.device_get(state.params)


def _apply_components(stage: Stage, config: ConfigDict) -> tuple[step.Objective, grain.MapDataset]:
    """Adds the config's extra losses and augmentations to the main network's stage."""
    if stage.name:
        return step.Objective(stage.objective), stage.examples
    examples = stage.examples
    for index, augment in enumerate(
        parse_components("augmentation", get_setting(config, "augmentations")), 1
    ):
        examples = examples.random_map(
            lambda example, rng, augment=augment: augment(example, rng),
            seed=(config.seed + index) % 2**32,
        )
    losses = parse_components("loss", get_setting(config, "extra_losses"))
    return step.Objective(stage.objective, tuple(losses), stage.output_method), examples


def _average_terms(pass_terms: list[dict[str, np.ndarray]], pass_count: int) -> dict[str, float]:
    """Returns each loss term per example. An update's mean is the sum of `pass_count` passes."""
    values = {name: np.array([terms[name] for terms in pass_terms]) for name in pass_terms[0]}
    return {
        name: pass_count * float(metrics.Average.from_model_output(values[name]).compute())
        for name in values
    }


def _gather_signal(signals: list[int], step_number: int) -> int:
    """Returns the signal on which all processes stop at this step, or 0."""
    local_signal = max(signals, default=0)
    if jax.process_count() == 1:
        return local_signal
    is_due = step_number % LOG_INTERVAL_STEPS == 0  # an all-gather blocks, so it is infrequent
    return int(process_allgather(np.int32(local_signal)).max()) if is_due else 0
