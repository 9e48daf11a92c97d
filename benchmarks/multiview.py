"""The multi-view networks and pulling at WILDTRACK's size, against PyTorch."""

import contextlib
import dataclasses
import functools
import itertools
import multiprocessing
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import cv2
import jax
import numpy as np
import torch
from scipy.special import logit
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import stand_in
from benchmarks.timing import DEVICE, ON_GPU, Row, make_comparison_row, time_call, time_interleaved
from mvbev.api import Area, LiveTracker, Model, Recording, Step
from mvbev.datasets.rendered_scenes import make_wildtrack_twin
from mvbev.families.multiview import network as multiview_network
from mvbev.families.multiview.detector import MultiViewDetector, predict_ground_maps
from mvbev.families.multiview.examples import ExampleMaker
from mvbev.families.multiview.loss import MultiViewLoss
from mvbev.families.multiview.network import MultiViewNet
from mvbev.families.multiview.views import make_network_input
from mvbev.geometry.grid import Grid
from mvbev.models import parallel
from mvbev.models.layers import get_feature_dtype
from mvbev.models.pulling import pull
from mvbev.readers.images import decode_image
from mvbev.training import optimizers
from mvbev.training import step as update
from mvbev.training.config import load_config
from mvbev.training.initial_weights import InitialWeights
from mvbev.training.task import Stage

FEATURE_MAP_SIZE, CHANNELS, PERSON_COUNT = (320, 180), 128, 30
METHODS, PEERS = ("dir", "multiview"), ("stand-in", "tuned stand-in")


@functools.cache
def render_step(data_directory: Path) -> tuple[Recording, Step]:
    """Returns WILDTRACK's twin, and one rendered step of 7 x 1920 x 1080."""
    twin = make_wildtrack_twin(data_directory / "wildtrack")
    images = [cv2.resize(decode_image(x, ""), (1920, 1080)) for x in twin.encoded_images(0)]
    cameras = tuple(camera.rescale(np.full(2, 2)) for camera in twin.cameras)
    labels = twin.labels[0]._replace(boxes=2 * twin.labels[0].boxes)
    return twin, Step(0, 0, tuple(images), cameras, labels)


class ModelBenchmark:
    """A config's WILDTRACK preset with random weights, on inputs that are on the device."""

    def __init__(self, method: str, data_directory: Path) -> None:
        twin, step = render_step(data_directory)
        config = load_config(f"{method}:wildtrack", {"pretrained": ""})
        maker = ExampleMaker.create(config, twin, twin.frames("train"))
        example = maker(step, np.random.default_rng(0))
        network = MultiViewNet(**config.model)
        self.objective = MultiViewLoss(network, maker.grid, len(maker.classes))
        params = InitialWeights(config).create_params(Stage("", self.objective, [example]))
        self.optimizer = optimizers.make_optimizer(
            optimizers.make_one_cycle_schedule(1000, 1e-4), 0.5, 1, 0
        )
        self.state, self.accumulator = update.initialize_state(self.optimizer, params)
        self.batch = jax.device_put((parallel.stack_for_devices([example]), np.ones(1, np.float32)))

        self.model = Model(config.to_dict(), jax.device_get(params["network"]), 0.9)
        detector = MultiViewDetector(self.model, twin.area)
        views = [make_network_input(step, config.image_size, detector.corner)]
        self.inputs = jax.device_put((self.model.params, parallel.stack_for_devices(views)))
        self.settings = network, detector.grid

    def run_inference(self) -> object:
        return predict_ground_maps(self.settings, *self.inputs)

    def run_training(self) -> object:
        accumulator, _, _ = update.add_gradients(
            update.Objective(self.objective), self.state.params, self.accumulator, self.batch
        )
        self.state, self.accumulator = update.apply_gradients(
            self.optimizer, self.state, accumulator
        )
        return self.accumulator

    def count_flops(self) -> float:
        """Returns XLA's inference count. XLA counts a loop body once, so the view loop is off."""
        (network, grid), (params, views) = self.settings, self.inputs
        with mock.patch.object(multiview_network, "MAX_CPU_BATCH_PIXELS", np.inf):
            run = jax.jit(lambda p, x: network.apply({"params": p}, x, grid)[0])
            return run.lower(params, jax.tree.map(lambda x: x[0], views)).cost_analysis()["flops"]


@functools.lru_cache(1)
def make_peer_step(data_directory: Path, is_tuned: bool, is_training: bool) -> Callable[[], object]:
    torch.backends.cudnn.benchmark = True
    network = stand_in.StandIn().to(DEVICE).train(is_training)
    points, visibility_mask = _compute_sampling_points(data_directory)
    inputs = 255 * torch.rand(7, 3, 720, 1280, device=DEVICE), points, visibility_mask
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, fused=is_tuned)
    if is_tuned:
        network = torch.compile(network.to(memory_format=torch.channels_last))
        inputs = inputs[0].contiguous(memory_format=torch.channels_last), *inputs[1:]

    # Emulated bfloat16 is slower than float32.
    has_bfloat16 = any(x for name, x in torch.cpu.get_capabilities().items() if "bf16" in name)
    use_bfloat16 = is_tuned and (ON_GPU or has_bfloat16)

    def run() -> None:
        with (
            torch.autocast(DEVICE, torch.bfloat16, use_bfloat16),
            torch.set_grad_enabled(is_training),
        ):
            outputs = network(*inputs)
        if is_training:
            optimizer.zero_grad()
            sum(output.float().square().mean() for output in outputs).backward()
            optimizer.step()

    return run


def _run_untuned(data_directory: Path, is_training: bool) -> None:
    time_call(make_peer_step(data_directory, False, is_training))


@contextlib.contextmanager
def _spawn_untuned_peer(data_directory: Path, is_training: bool) -> Iterator[Callable[[], object]]:
    """Runs the peer in a subprocess, as mvbev's allocator setting would speed up PyTorch too."""
    with mock.patch.dict(os.environ, MALLOC_PERTURB_="0"):
        pool = multiprocessing.get_context("spawn").Pool(1)
    with pool:
        yield lambda: pool.apply(_run_untuned, (data_directory, is_training))


def time_networks(data_directory: Path) -> Iterator[Row]:
    """The tuned stand-in has channels last, `torch.compile`, our allocator and native bfloat16."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        stand_in.StandIn()(
            torch.rand(7, 3, 720, 1280),
            *(x.to("meta") for x in _compute_sampling_points(data_directory)),
        )
    assert abs(counter.get_total_flops() / 1e9 / stand_in.GFLOP - 1) < 0.01

    benchmarks = {method: ModelBenchmark(method, data_directory) for method in METHODS}
    peak_flops, flops = _measure_matmul_peak(), dict.fromkeys(PEERS, counter.get_total_flops())
    flops |= {method: benchmark.count_flops() for method, benchmark in benchmarks.items()}
    for mode in ("inference", "training"):
        with _spawn_untuned_peer(data_directory, mode == "training") as untuned_peer:
            peers = untuned_peer, make_peer_step(data_directory, True, mode == "training")
            seconds, compile_seconds = time_interleaved(
                {method: getattr(benchmarks[method], f"run_{mode}") for method in METHODS}
                | dict(zip(PEERS, peers, strict=True))
            )
        for method, peer in itertools.product(METHODS, PEERS):
            utilization = " and ".join(
                f"{flops[x] / seconds[x] / peak_flops:.0%}" for x in (method, peer)
            )
            yield make_comparison_row(
                f"{method}.py {mode}", seconds[method], peer, seconds[peer]
            ) | {
                "compile": compile_seconds[method],
                "peer compile": compile_seconds[peer] if peer.startswith("tuned") else None,
                "note": f"{utilization} of {peak_flops / 1e9:,.0f} GFLOP/s"
                if mode == "inference"
                else None,
            }


def time_live_tracker(data_directory: Path) -> Iterator[Row]:
    """From decoded frames of 1920 x 1080 on the host to tracks, with random weights."""
    (twin, step), step_count = render_step(data_directory), 300 if ON_GPU else 6
    tracker = LiveTracker(
        _calibrate_heatmap(ModelBenchmark("multiview", data_directory).model, twin.area, step),
        twin.area,
    )
    times = itertools.count(1)
    track_count = len(tracker.update(step).ids)

    def iterate_steps() -> Iterator[Step]:
        return (dataclasses.replace(step, time=next(times)) for _ in range(step_count))

    seconds, _ = time_interleaved(
        {
            "run": lambda: sum(1 for _ in tracker.run(iterate_steps())),
            "update": lambda: sum(1 for _ in map(tracker.update, iterate_steps())),
        }
    )
    for call, total_seconds in seconds.items():
        yield {
            "path": f"multiview.py, LiveTracker.{call}",
            "seconds": total_seconds / step_count,
            "note": f"{step_count / total_seconds:.1f} steps a second, with {track_count} tracks",
        }


def _calibrate_heatmap(model: Model, area: Area, step: Step) -> Model:
    """Rescales the random heatmap head to detect `PERSON_COUNT` peaks, to load the tracker."""
    (peaks,) = MultiViewDetector(dataclasses.replace(model, threshold=0), area).detect([step])
    cutoff_logit, head = logit(np.sort(peaks.scores)[-PERSON_COUNT]), model.params["heatmap"]
    scaled_head = {
        "kernel": 1e3 * head["kernel"],
        "bias": 1e3 * (head["bias"] - float(cutoff_logit)),
    }
    return dataclasses.replace(model, params=model.params | {"heatmap": scaled_head})


def _measure_matmul_peak() -> float:
    side = 8192 if ON_GPU else 2048
    matrix = jax.random.normal(jax.random.key(0), (side, side), get_feature_dtype())
    return 2 * side**3 / time_interleaved({"": lambda: matrix @ matrix})[0][""]


def time_pulling(data_directory: Path) -> Iterator[Row]:
    """PyTorch receives precomputed sampling points, while mvbev's time includes projection."""
    rig, grid = _make_rig_and_grid(data_directory)
    cameras = jax.device_put(jax.tree.map(lambda *fields: np.stack(fields), *rig))
    values = np.random.default_rng(0).standard_normal(
        (7, *FEATURE_MAP_SIZE[::-1], CHANNELS), np.float32
    )
    features, (points, visibility_mask) = (
        jax.device_put(values).astype(get_feature_dtype()),
        _compute_sampling_points(data_directory),
    )
    volume = pull(features, cameras, grid)
    maps = torch.tensor(values, device=DEVICE).permute(0, 3, 1, 2).contiguous().requires_grad_()
    points = torch.where(visibility_mask[:, 0, ..., None] > 0, points, -2)

    @jax.jit
    def pull_with_gradient(features: jax.Array, cameras: tuple, cotangent: jax.Array) -> tuple:
        volume, backward = jax.vjp(lambda x: pull(x, cameras, grid), features)
        return volume, backward(cotangent)[0]

    def run_grid_sample() -> torch.Tensor:
        return torch.nn.functional.grid_sample(maps, points, align_corners=False).mean(0)

    expected = run_grid_sample().detach()
    expected_volume = expected.reshape(CHANNELS, 4, grid.rows, -1).permute(2, 3, 1, 0).cpu().numpy()
    errors = np.abs(np.float32(volume) - expected_volume).max(-1)
    assert (errors < 2e-2).mean() > 0.9999  # float32 may put a voxel across an image's edge
    pairs = {
        "pulling": (lambda: pull(features, cameras, grid), torch.no_grad()(run_grid_sample)),
        "pulling with gradient": (
            lambda: pull_with_gradient(features, cameras, volume),
            lambda: torch.autograd.grad(run_grid_sample(), maps, expected),
        ),
    }
    for path, (ours, peer) in pairs.items():
        seconds, _ = time_interleaved({"ours": ours, "peer": peer})
        yield make_comparison_row(path, seconds["ours"], "grid_sample and mean", seconds["peer"])


def _make_rig_and_grid(data_directory: Path) -> tuple[list, Grid]:
    twin, _ = render_step(data_directory)
    rig = [camera.rescale(np.divide(FEATURE_MAP_SIZE, camera.size)) for camera in twin.cameras]
    return [camera.shift_origin(twin.area.corner) for camera in rig], Grid.covering(twin.area, 0.1)


def _compute_sampling_points(data_directory: Path) -> tuple[torch.Tensor, torch.Tensor]:
    rig, grid = _make_rig_and_grid(data_directory)
    voxels = np.moveaxis(grid.voxels(), 2, 0).reshape(-1, grid.columns, 3)
    pixels, visibility_mask = map(
        np.stack, zip(*(camera.project(voxels) for camera in rig), strict=True)
    )
    arrays = (pixels + 0.5) / FEATURE_MAP_SIZE * 2 - 1, visibility_mask[:, None]
    return tuple(torch.tensor(x, dtype=torch.float32, device=DEVICE) for x in arrays)
