"""Time and memory at ten times the baseline's camera count, area, frame count and object count."""

import dataclasses
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

from benchmarks import crowds
from benchmarks.multiview import ModelBenchmark
from benchmarks.timing import Row, time_call, time_interleaved
from mvbev.evaluation.scoring import score_tracks
from mvbev.families.multiview.detector import predict_ground_maps
from mvbev.pipeline.tracking import Pipeline, track_detections
from mvbev.records import Detections

Job = tuple[Callable[[], object], int]  # a function and its peak memory in bytes


def measure_scaling(data_directory: Path) -> Iterator[Row]:
    benchmark = ModelBenchmark("multiview", data_directory)
    (network, grid), (params, views) = benchmark.settings, benchmark.inputs

    def make_inference_job(camera_factor: int, area_factor: int) -> Job:
        settings = network, dataclasses.replace(grid, columns=area_factor * grid.columns)
        inputs = params, jax.tree.map(lambda x: x.repeat(camera_factor, 1), views)
        compiled = predict_ground_maps.lower(settings, *inputs).compile()
        return lambda: compiled(*inputs), compiled.memory_analysis().temp_size_in_bytes

    def make_host_job(function: Callable, object_count: int, frame_count: int) -> Job:
        labels, predictions = crowds.simulate_crowd(object_count, frame_count)
        return _measure_memory(lambda: function(labels, predictions) and None)

    baseline = make_inference_job(1, 1)
    yield _compare_jobs("multiview.py, 70 cameras", baseline, make_inference_job(10, 1))
    yield _compare_jobs("multiview.py, 4,900 square metres", baseline, make_inference_job(1, 10))
    for name, function in {
        "refined tracking": lambda _, x: track_detections(
            x, x.listed_frames, x.listed_frames / crowds.FPS
        ),
        "scoring": score_tracks,
    }.items():
        baseline = make_host_job(function, 50, 300)
        yield _compare_jobs(f"{name}, 3,000 frames", baseline, make_host_job(function, 50, 3000))
        yield _compare_jobs(f"{name}, 500 objects", baseline, make_host_job(function, 500, 300))
    yield _compare_jobs("tracking, 20,000 close points", *map(_make_dense_job, (2000, 20_000)))


def _make_dense_job(point_count: int) -> Job:
    """Six steps of four points per square metre, whose candidate matches are all connected."""
    rng = np.random.default_rng(0)
    starts = rng.uniform(0, point_count**0.5 / 2, (point_count, 2))
    points = starts + np.arange(6)[:, None, None] * rng.normal(0, 0.06, starts.shape)
    points += rng.normal(0, 0.03, points.shape)

    def run_tracker() -> None:
        pipeline, scores = Pipeline(0.5), np.full(point_count, 0.9)
        for index, positions in enumerate(points):
            pipeline.update(index / 5, Detections(positions, scores, positions[:, :0]))

    return _measure_memory(run_tracker)


def _measure_memory(function: Callable[[], object]) -> Job:
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return function, peak_bytes


def _compare_jobs(path: str, baseline: Job, tenfold: Job) -> Row:
    """Runs `baseline` ten times a round, so that both jobs average over similar system load."""
    seconds, _ = time_interleaved(
        {"baseline": lambda: [time_call(baseline[0]) for _ in range(10)], "tenfold": tenfold[0]}
    )
    return {
        "path": path,
        "seconds": seconds["tenfold"],
        "note": f"{10 * seconds['tenfold'] / seconds['baseline']:.1f}x the time, "
        f"{tenfold[1] / baseline[1]:.1f}x the memory",
    }
