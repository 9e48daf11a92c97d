"""Live runs, against MediaMTX on the loopback address."""

import json
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import yaml

from benchmarks.scenes import write_yaml
from benchmarks.stream_server import PASSWORD, USER, StreamServer, write_stream_video
from mvbev import api
from mvbev.jobs import live
from mvbev.readers.stream import Stream, StreamError
from mvbev.readers.track_files import read_tracks
from mvbev.registry import FAMILIES
from mvbev.zero_shot.person_detector import PersonDetector
from tests.box_scenes import write_scene
from tests.lenses import SIZE

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("mediamtx"), reason="needs conda-forge's mediamtx"),
]
MODEL = api.Model({"family": "walker", "tracker": "ours"}, {}, 0.5, sampling_rate_hz=5)


class WalkerDetector(api.Detector):
    """One person crosses x = 3 every 2 s. The score is 0.6, plus 0.1 per camera with a frame."""

    delay_s = 0

    def detect(self, steps):
        for step in steps:
            time.sleep(self.delay_s)
            score = 0.6 + sum(image.max() > 0 for image in step.images) / 10
            position = [3 + 0.8 * np.sin(step.time * np.pi / 2), 2]
            yield api.Detections(np.array([position]), np.array([score]), np.zeros((1, 0)))


FAMILY = api.Family(object, WalkerDetector, is_aerial=False)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Also writes scene.yaml, whose first camera has its password in the URL."""
    monkeypatch.setitem(FAMILIES, "walker", FAMILY)
    monkeypatch.setenv("MVBEV_PASSWORD", PASSWORD)
    write_stream_video(
        path := tmp_path / "v.mp4", [np.full((*SIZE[::-1], 3), 99, np.uint8)] * 10, 10
    )
    scene = yaml.safe_load(write_scene(tmp_path).read_text())
    with StreamServer([path] * 3, tmp_path) as server:
        for index, camera in enumerate(scene["cameras"]):
            password = "${MVBEV_PASSWORD}" if index else PASSWORD
            camera["source"] = f"rtsp://{USER}:{password}@{server.address}/{index}"
            del camera["detections"]
        del scene["fps"]
        write_yaml(scene | {"lines": {"middle": [[3, 0], [3, 5]]}}, tmp_path / "scene.yaml")
        for _ in range(100):
            try:
                Stream.open(camera["source"])
                break
            except StreamError:
                time.sleep(0.2)
        yield server


def start_run(directory, **arguments):
    return api.track(directory / "scene.yaml", out=directory / "out", model=MODEL, **arguments)


def wait_for_cameras(updates, count):
    """Returns the updates up to the third in a row that has frames from `count` cameras."""
    result = []
    for update in updates:
        result.append(update)
        scores = np.concatenate([x.tracks.columns["score"] for x in result[-3:]])
        if len(scores) == 3 and np.allclose(scores, 0.6 + count / 10):
            return result
    pytest.fail(f"the run ended before it had {count} cameras")


def test_a_camera_or_the_server_may_drop_and_return(tmp_path, server, caplog, monkeypatch):
    monkeypatch.setattr(live, "MAX_PAUSE_S", 1)
    updates = start_run(tmp_path, iterate=True, duration=90)
    steps = wait_for_cameras(updates, 3)
    server.offline_indices, server.stalled_indices = {0}, {1}
    steps += wait_for_cameras(updates, 1)
    server.offline_indices, server.stalled_indices = set(), set()
    steps += wait_for_cameras(updates, 3)
    assert len({track_id for step in steps for track_id in step.tracks.ids}) == 1
    assert len(read_tracks(tmp_path / "out/tracks.csv").listed_frames) == len(steps)

    server.stop_process()
    threading.Timer(2, server.start_process).start()
    while "no camera has frames" not in caplog.text:
        steps.append(next(updates))
    wait_for_cameras(updates, 3)
    assert '"isRunning": true' in (tmp_path / "out/report.html").read_text()
    updates.close()
    assert "camera pinhole: it has no frames" in caplog.text and "frames again" in caplog.text
    texts = [caplog.text, *(path.read_text() for path in (tmp_path / "out").iterdir())]
    assert not any("s3cret" in text or '"isRunning": true' in text for text in texts)


def test_a_camera_that_is_offline_at_the_start_joins_later(tmp_path, server, monkeypatch):
    monkeypatch.setattr(live, "MAX_BACKOFF_S", 0.2)
    server.offline_indices = {1}
    time.sleep(0.5)
    updates = start_run(tmp_path, iterate=True, duration=60)
    wait_for_cameras(updates, 2)
    server.offline_indices = set()
    wait_for_cameras(updates, 3)
    updates.close()


def test_a_slow_detector_drops_frames_and_stays_current(tmp_path, server, monkeypatch, caplog):
    monkeypatch.setattr(WalkerDetector, "delay_s", 0.6)
    monkeypatch.setattr(live, "RATE_STEP_COUNT", 4)
    updates = start_run(tmp_path, iterate=True, duration=6)
    delays_s = [time.time() - update.timestamp for update in updates]
    assert 4 <= len(delays_s) <= 11 and 0.6 < np.median(delays_s[-4:]) < 1.5
    assert "of 5 steps a second. Frames are dropped" in caplog.text


def test_a_restart_after_a_kill_keeps_the_counts_and_uses_new_ids(tmp_path, server):
    MODEL.save(tmp_path / "model.safetensors")
    script = (
        "from tests.jobs.test_live import FAMILIES, FAMILY; from mvbev import track; "
        "FAMILIES['walker'] = FAMILY; track.main()"
    )
    flags = [f"--model={tmp_path}", f"--out={tmp_path / 'out'}", "--jsonl", "--duration=60"]
    runs = []
    for number in (signal.SIGKILL, signal.SIGTERM):
        command = [sys.executable, "-c", script, tmp_path / "scene.yaml", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            steps = [json.loads(process.stdout.readline())]
            while not steps[-1]["events"]:
                steps.append(json.loads(process.stdout.readline()))
            process.send_signal(number)
            runs.append(steps + list(map(json.loads, process.stdout)))
        if number == signal.SIGKILL:
            with (tmp_path / "out/tracks.csv").open("a") as file:
                file.write("999,1,3.0")  # as if the kill had interrupted a write
    assert process.returncode == 0 and len(runs[1]) < len(steps) + 10
    first_ids, second_ids = ({x["id"] for step in run for x in step["tracks"]} for run in runs)
    assert max(first_ids) < min(second_ids) and runs[0][-1]["time"] < runs[1][0]["time"]
    events = [event for run in runs for step in run for event in step["events"]]
    _, *counts = (tmp_path / "out/lines.csv").read_text().splitlines()[1].split(",")
    rows = (tmp_path / "out/events.csv").read_text().splitlines()[1:]
    assert sum(map(int, counts[:2])) == len(rows) == len(events) >= 2
    assert 999 not in read_tracks(tmp_path / "out/tracks.csv").frames


def test_the_zero_shot_detector_runs_for_a_duration(tmp_path, server, monkeypatch):
    monkeypatch.setattr(PersonDetector, "__call__", lambda *_: np.zeros((0, 5)))
    result = api.track(tmp_path / "scene.yaml", out=tmp_path / "out", duration=4)
    assert result.tables["lines"][1][0] == "middle" and "of 3 steps a second" in result.summary
    assert not (tmp_path / "out/detection_cache").exists()
    (tmp_path / "rows.csv").write_text("frame,x,y\n0,1,1")
    with pytest.raises(api.InputError, match="holds the results of live streams"):
        api.track(detections=tmp_path / "rows.csv", out=tmp_path / "out")
    monkeypatch.setenv("MVBEV_PASSWORD", "wr0ng")
    with pytest.raises(StreamError, match=r"rtsp://\*\*\*@127.*401") as error:
        Stream.open(f"rtsp://{USER}:${{MVBEV_PASSWORD}}@{server.address}/0")
    assert error.value.__context__ is None
