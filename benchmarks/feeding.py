"""A training run's overhead: input pipeline stalls and start-up time."""

import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax

from benchmarks.timing import ON_GPU, Row, time_call
from mvbev.training import optimizers, run, step
from mvbev.training.batches import iterate_micro_batches
from mvbev.training.config import load_config
from mvbev.training.initial_weights import InitialWeights

RUNS = {"multiview:terrace": "terrace", "aerial:kit_ais": "kit_ais"}
GPU_RUNS = {"dir:wildtrack_twin": "wildtrack", "multiview:wildtrack_twin": "wildtrack"}
PAPER_SIZE = {
    "image_size": (1280, 720),
    "cell": 0.1,
    "model.channels": 128,
    "model.frozen_stages": 0,
}
UPDATE_COUNT = 150 if ON_GPU else 25


def time_input_pipeline(data_directory: Path) -> Iterator[Row]:
    for spec, directory in (GPU_RUNS | RUNS if ON_GPU else RUNS).items():
        yield _time_updates(spec, data_directory / directory)


def _time_updates(spec: str, directory: Path) -> Row:
    config = load_config(spec, {"pretrained": ""} | (PAPER_SIZE if spec.startswith("dir") else {}))
    stage = next(run.open_task(config, directory)[0].iterate_stages())
    optimizer = optimizers.make_optimizer(optimizers.make_one_cycle_schedule(1000, 1e-4), 0.5, 1, 0)
    state, accumulator = step.initialize_state(
        optimizer, InitialWeights(config).create_params(stage)
    )
    batches, idle_seconds = iterate_micro_batches(stage.examples, config, 0), []

    def run_updates(source: Iterator, update_count: int = UPDATE_COUNT) -> object:
        nonlocal state, accumulator
        for _ in range(update_count):
            start, batch = time.perf_counter(), next(source)
            # Loading counts as a stall only if the device is idle when it ends.
            idle_seconds.append(
                (time.perf_counter() - start) * jax.tree.leaves(accumulator)[0].is_ready()
            )
            accumulator, _, _ = step.add_gradients(
                step.Objective(stage.objective), state.params, accumulator, batch
            )
            state, accumulator = step.apply_gradients(optimizer, state, accumulator)
        return accumulator

    constant_batches = itertools.repeat(next(batches))
    time_call(lambda: run_updates(constant_batches, 3))
    constant_batch_seconds = time_call(lambda: run_updates(constant_batches))
    idle_seconds.clear()
    pipeline_seconds = time_call(lambda: run_updates(batches))
    return {
        "path": f"{spec} update, with its input pipeline",
        "seconds": pipeline_seconds / UPDATE_COUNT,
        "note": f"stalled {sum(idle_seconds) / pipeline_seconds:.1%} of the time; "
        f"{constant_batch_seconds / pipeline_seconds:.0%} of a constant batch's speed",
    }


def time_startup(data_directory: Path) -> Iterator[Row]:
    """Times the command up to its first checkpoint, with warm dataset and compilation caches."""
    for spec, directory in RUNS.items():
        for _ in range(2):  # the first run fills the caches
            with tempfile.TemporaryDirectory() as workdir:
                command = [sys.executable, "-m", "mvbev.main", "--config.checkpoint_every=1"]
                command += [
                    f"--config={spec}",
                    f"--data={data_directory / directory}",
                    f"--workdir={workdir}",
                ]
                start = time.perf_counter()
                with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
                    while not any(Path(workdir).glob("checkpoints/1*")):
                        assert process.poll() is None
                        time.sleep(0.05)
                    seconds = time.perf_counter() - start
                    process.kill()
        yield {"path": f"{spec}, a second run's first update", "seconds": seconds}
