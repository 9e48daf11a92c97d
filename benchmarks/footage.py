"""`mvbev.track` on four cameras, with a trained model or zero-shot, and on a 4K drone video."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from benchmarks.flight import Flight
from benchmarks.scenes import write_scene, write_yaml
from benchmarks.timing import Row, make_comparison_row, time_call
from mvbev import api, track
from mvbev.datasets.multi_camera import read_terrace

STEP_COUNT, ZERO_SHOT_STEP_COUNT, FLIGHT_DURATION_S = 100, 10, 10


def ensure_terrace_model(data_directory: Path) -> Path:
    """Returns the Terrace model's workdir, and trains the model if it is missing."""
    workdir = Path("runs/multiview_terrace")
    if not (workdir / "model.safetensors").exists():
        api.train("multiview:terrace", data=data_directory / "terrace")
    return workdir


def time_camera_tracking(data_directory: Path) -> Iterator[Row]:
    """Subtracts a short run's time from a long run's, which cancels the start-up time."""
    terrace = read_terrace(data_directory / "terrace")

    def measure_command(step_count: int, part_count: int, *flags: str) -> np.ndarray:
        """Returns the seconds and the peak resident memory of one `mvbev.track` process."""
        with tempfile.TemporaryDirectory() as directory:
            scene = write_scene(terrace, terrace.frames("test")[:step_count], Path(directory), 3)
            for camera in scene["cameras"]:
                camera["source"] = [camera["source"]] * part_count
            write_yaml(scene, path := Path(directory, "scene.yaml"))
            command = [sys.executable, "-m", "mvbev.track", path, f"--out={directory}/out", *flags]
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT)
            _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            return np.array([time.perf_counter() - start, usage.ru_maxrss])

    # The first run of each kind fills the compilation cache.
    model_flag = f"--model={ensure_terrace_model(data_directory)}"
    _, short_run, long_run = (
        measure_command(*size, model_flag) for size in ((2, 1), (STEP_COUNT, 1), (STEP_COUNT, 10))
    )
    seconds, memory_ratio = (long_run - short_run)[0] / (9 * STEP_COUNT), long_run[1] / short_run[1]
    _, short_run, long_run = (measure_command(n, 1) for n in (2, 2, 2 + ZERO_SHOT_STEP_COUNT))
    peer_seconds = (long_run - short_run)[0] / ZERO_SHOT_STEP_COUNT
    note = f"{1 / seconds:.1f} steps a second; {memory_ratio:.2f}x the memory at 10x the length"
    row = make_comparison_row("mvbev.track, 4 cameras", seconds, "zero-shot", peer_seconds)
    yield row | {"note": note}


def time_drone_tracking(data_directory: Path) -> Iterator[Row]:
    """Times the command, including the report and the video, with a warm compilation cache."""
    flight = Flight.create(data_directory / "kit_ais", 60, (3840, 2160), gsd=0.04)
    with tempfile.TemporaryDirectory() as temporary_directory:
        scene = flight.write(Path(temporary_directory), FLIGHT_DURATION_S)
        write_yaml(
            {"source": ["flight.mp4"] * 3, "gsd": flight.gsd},
            long_scene := Path(temporary_directory, "long.yaml"),
        )

        def decode_video() -> None:
            with av.open(scene.with_name("flight.mp4")) as video:
                video.streams.video[0].codec_context.thread_type = "AUTO"
                sum(1 for _ in video.decode(video=0))

        _, seconds = (
            time_call(lambda x=x: track.main([str(x), f"--out={temporary_directory}/out"]))
            for x in (scene, long_scene)
        )
        decode_seconds = sum(time_call(decode_video) for _ in range(3))
    row = make_comparison_row(
        f"mvbev.track, {3 * FLIGHT_DURATION_S} s of 4K", seconds, "decoding alone", decode_seconds
    )
    yield row | {"note": f"{seconds / decode_seconds:.1f}x the time of decoding"}
