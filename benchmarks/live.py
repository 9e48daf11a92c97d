"""Measures live streams, resuming and memory over a day. Use an idle machine.

python -m benchmarks.live DATA [GROUP ...] [--model=WORKDIR]

DATA holds `terrace`. The group `streams` needs `mediamtx`.
"""

import argparse
import contextlib
import dataclasses
import logging
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.spatial.distance import cdist
from tabulate import tabulate

from benchmarks.scenes import write_scene, write_yaml
from benchmarks.stream_server import PASSWORD, USER, StreamServer, write_stream_video
from mvbev import api
from mvbev.datasets.multi_camera import read_terrace
from mvbev.jobs import live
from mvbev.readers.cache_file import CACHE_DIRECTORY_NAME
from mvbev.readers.images import decode_image
from mvbev.readers.track_files import read_tracks

Rows = Iterator[tuple[str, float | str]]

STEP_RATE_HZ, REPEAT_COUNT = 3, 8  # Terrace's images are repeated, for streams of 24 fps
START_STEP, OUTAGE_STEP, END_STEP = 45, 195, 285  # the first 15 s are for start-up
COUNTER_BITS, COUNTER_CELL_PX = 12, 8


def measure_streams(data_directory: Path, model: Path, directory: Path) -> Rows:
    """Camera 2 is down for the last 30 s. A counter in each image identifies its frame."""
    terrace = read_terrace(data_directory / "terrace")
    frames = terrace.frames("test")[:END_STEP]
    scene = write_scene(terrace, frames, directory, STEP_RATE_HZ)
    labels, paths = (
        read_tracks(directory / "labels.csv"),
        [directory / f"{n}.mp4" for n in range(4)],
    )
    files = api.track(
        directory / "scene.yaml", out=directory / "files", model=model, online=True, no_video=True
    ).tracks
    for view, path in enumerate(paths):
        images = (decode_image(terrace.encoded_images(frame)[view], "") for frame in frames)
        repeated = (image for image in images for _ in range(REPEAT_COUNT))
        write_stream_video(
            path, map(_draw_counter, repeated, range(10**6)), STEP_RATE_HZ * REPEAT_COUNT
        )

    indices, delays_s, rows, load_step = [], [], {}, live.load_step

    def read_counter(*arguments: object) -> api.Step:
        step = load_step(*arguments)  # type: ignore[arg-type]
        cells = step.images[0][COUNTER_CELL_PX // 2, COUNTER_CELL_PX // 2 :: COUNTER_CELL_PX, 0]
        indices.append(int((cells[:COUNTER_BITS] > 127) @ 2 ** np.arange(COUNTER_BITS)))
        return step

    with (
        StreamServer(paths, directory) as server,
        mock.patch.object(live, "load_step", read_counter),
    ):
        for view, camera in enumerate(scene["cameras"]):
            camera["source"] = f"rtsp://{USER}:{PASSWORD}@{server.address}/{view}"
        write_yaml(scene, directory / "live.yaml")
        time.sleep(2)
        updates = api.track(
            directory / "live.yaml", out=directory / "live", model=model, iterate=True
        )
        for update in updates:
            if len(server.send_times) >= END_STEP * REPEAT_COUNT:
                break
            if indices[-1] < START_STEP * REPEAT_COUNT:  # also a step with no frame of camera 1
                continue
            delays_s.append(time.time() - server.send_times[indices[-1]])
            rows[indices[-1] // REPEAT_COUNT] = {
                "ids": update.tracks.ids,
                "places": update.tracks.places,
            }
            server.offline_indices = {1} if max(rows) >= OUTAGE_STEP else set()
        updates.close()
    tracks = api.Tracks.from_frames(rows)
    yield "streams: steps a second", (len(delays_s) - 1) * STEP_RATE_HZ / (max(rows) - min(rows))
    for percent in (50, 95, 100):
        yield f"streams: delay in s, percentile {percent}", np.percentile(delays_s, percent)
    for name, first, stop in (
        ("all up", START_STEP, OUTAGE_STEP),
        ("one down", OUTAGE_STEP, END_STEP),
    ):
        listed = np.intersect1d(labels.listed_frames, [x for x in rows if first <= x < stop])
        expected = _select_frames(dataclasses.replace(labels, ids=labels.ids * 0 - 1), listed)
        for kind, result in (("streams", tracks), ("files with all cameras", files)):
            moda = api.score_tracks(expected, _select_frames(result, listed))["moda"]
            yield f"{name}: MODA from {kind}, {len(listed)} steps", moda
    yield "one down: people lost", _count_lost_people(_select_frames(files, listed), tracks)


def measure_resuming(data_directory: Path, model: Path, directory: Path) -> Rows:
    """Each time is a whole command's, with its start-up and its video."""
    terrace = read_terrace(data_directory / "terrace")
    scene = write_scene(terrace, terrace.frames("test"), directory, STEP_RATE_HZ)
    write_yaml(scene | {"lines": {"middle": [[0, 4], [6, 4]]}}, directory / "line.yaml")
    for name, step_count, flags in (("trained", 300, [f"--model={model}"]), ("no model", 60, [])):
        whole, resumed = directory / f"{name} whole", directory / f"{name} resumed"
        command = [directory / "scene.yaml", f"--end={step_count / STEP_RATE_HZ}", *flags]
        _run_command([*command, "--end=1", f"--out={directory / name}"])  # compiles
        short_s, _ = _run_command([*command, "--end=1", f"--out={directory / name} short"])
        whole_s, _ = _run_command([*command, f"--out={whole}"])
        with _start_command([*command, f"--out={resumed}"]) as process:
            while process.poll() is None and _get_cache_size(resumed) < 0.7 * _get_cache_size(
                whole
            ):
                time.sleep(0.05)
            process.kill()
        resume_s, _ = _run_command([*command, f"--out={resumed}"])
        is_identical = (whole / "tracks.csv").read_bytes() == (resumed / "tracks.csv").read_bytes()
        line_s, _ = _run_command([directory / "line.yaml", *command[1:], f"--out={whole}"])
        yield f"{name}: seconds for {step_count} steps; for 3", f"{whole_s:.1f}; {short_s:.1f}"
        yield f"{name}: steps a second, after start-up", (step_count - 3) / (whole_s - short_s)
        yield f"{name}: share after a kill at 70%", resume_s / whole_s
        yield f"{name}: identical tracks", str(is_identical)
        yield f"{name}: share of a new line", line_s / whole_s


def measure_memory(_data_directory: Path, _model: Path, directory: Path) -> Rows:
    """Made-up detections: one step a second of 10 boxes, and 9 million points in 30,000 steps."""
    for name, frame_count, row_count, fps, header in (
        ("1 hour of boxes", 3600, 10, 1, "left,top,width,height"),
        ("24 hours of boxes", 86400, 10, 1, "left,top,width,height"),
        ("9 million points", 30_000, 300, 10, "x,y"),
    ):
        with (directory / "rows.csv").open("w") as file:
            file.write(f"frame,{header}\n")
            for frames in np.array_split(np.arange(frame_count), frame_count // 600):
                lanes, times = np.meshgrid(np.arange(row_count), frames / fps)
                values = [(times + 7 * lanes) % 60, 3 * lanes]  # each walks for a minute
                if header != "x,y":
                    values = [10 * values[0], 50 * values[1], 0 * times + 40, 0 * times + 100]
                np.savetxt(
                    file, np.stack([times * fps, *values], -1).reshape(times.size, -1), "%g", ","
                )
        flags = [f"--detections={directory}/rows.csv", f"--fps={fps}", f"--out={directory}/out"]
        seconds, peak_mb = _run_command(flags)
        yield f"{name}: seconds; peak MB", f"{seconds:.0f}; {peak_mb:.0f}"


def _draw_counter(image: np.ndarray, index: int) -> np.ndarray:
    bits = (index >> np.arange(COUNTER_BITS)) & 1
    image[:COUNTER_CELL_PX, : COUNTER_BITS * COUNTER_CELL_PX] = (
        255 * bits.repeat(COUNTER_CELL_PX)[:, None]
    )
    return image


def _select_frames(tracks: api.Tracks, frames: np.ndarray) -> api.Tracks:
    return dataclasses.replace(tracks.where(np.isin(tracks.frames, frames)), listed_frames=frames)


def _count_lost_people(expected: api.Tracks, tracks: api.Tracks) -> str:
    """A person is a track of 5 rows or more, and is lost if under half have a row within 0.5 m."""
    is_found = np.array(
        [
            (cdist([place], tracks.places[tracks.get_frame_slice(frame)]) < 0.5).any()
            for frame, place in zip(expected.frames, expected.places, strict=True)
        ]
    )
    people = [is_found[expected.ids == x] for x in np.unique(expected.ids)]
    shares = [rows.mean() for rows in people if len(rows) >= 5]
    return f"{sum(share < 0.5 for share in shares)} of {len(shares)}"


def _get_cache_size(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.glob(f"{CACHE_DIRECTORY_NAME}/*"))


def _start_command(flags: list) -> subprocess.Popen:
    command = [sys.executable, "-m", "mvbev.track", *flags]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _run_command(flags: list) -> tuple[float, float]:
    """Returns the seconds and the peak resident megabytes."""
    start_s, peak_kb = time.perf_counter(), 0
    with _start_command(flags) as process, contextlib.suppress(OSError):
        # `ru_maxrss` would include this process's memory at the fork.
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak_kb = int(match[1]) if (match := re.search(r"VmHWM:\s*(\d+)", status)) else peak_kb
            time.sleep(0.05)
    assert process.returncode == 0, flags
    return time.perf_counter() - start_s, peak_kb / 1000


GROUPS = {"streams": measure_streams, "resume": measure_resuming, "memory": measure_memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("groups", nargs="*", choices=GROUPS, help="default: all")
    parser.add_argument("--model", type=Path, default=Path("runs/multiview_terrace"))
    args = parser.parse_args()
    api.configure_process()
    logging.disable(logging.WARNING)
    for name in args.groups or GROUPS:
        with tempfile.TemporaryDirectory() as directory:
            rows = GROUPS[name](args.data, args.model, Path(directory))
            print(
                tabulate([(k, x if isinstance(x, str) else f"{x:.3g}") for k, x in rows]),
                flush=True,
            )


if __name__ == "__main__":
    main()
