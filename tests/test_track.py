"""`mvbev.track` and `api.track`, on inputs that need no network."""

import csv
import re
import subprocess
import sys

import av
import numpy as np
import pytest

from benchmarks.scenes import write_mp4, write_yaml
from mvbev import api, track
from mvbev.datasets.roads import make_road_scene
from mvbev.evaluation.scoring import score_files, score_tracks
from mvbev.readers.images import decode_image
from mvbev.readers.track_files import read_tracks, write_motchallenge, write_tracks
from mvbev.records import Tracks
from mvbev.registry import FAMILIES
from tests.sites import FPS, ROOM, STEPS, copy_site, make_view_boxes

LABELS = Tracks.from_frames({frame: labels.rows() for frame, labels in ROOM.labels.items()})


def run_track(directory, *flags):
    track.main([*map(str, flags), f"--out={directory / 'out'}"])
    return read_tracks(directory / "out/tracks.csv", ("time", "speed"))


def write_detections(directory, tracks=LABELS, **changes):
    shuffled = tracks.where(np.random.default_rng(0).permutation(len(tracks.ids)))
    write_tracks(directory / "rows.csv", Tracks(**vars(shuffled) | changes), with_ids=False)
    return f"--detections={directory / 'rows.csv'}"


def read_table(path):
    return list(csv.reader(path.read_text().splitlines()))[1:]


@pytest.mark.parametrize("flags", [[], ["--online"], ["--fps=2"]])
def test_points_get_ids_and_have_times_only_with_a_frame_rate(tmp_path, flags):
    tracks = run_track(tmp_path, write_detections(tmp_path), *flags)
    assert score_tracks(LABELS, tracks)["mota"] > 95
    assert set(tracks.columns) == ({"time", "speed"} if "--fps=2" in flags else set())


@pytest.mark.parametrize(("fps", "max_score"), [(1, 0.4), (30, 100)])
def test_cars_as_points_with_scores_on_any_scale(tmp_path, fps, max_score):
    frames = {
        n: {
            "ids": np.arange(3),
            "places": np.c_[[15 * n / fps, 300 - 12 * n / fps, 150], [0, 30, 60]],
        }
        for n in range(10 * fps)
    }
    labels = Tracks.from_frames(frames)
    flag = write_detections(
        tmp_path, labels, columns={"confidence": np.full(len(labels.ids), max_score)}
    )
    tracks = run_track(tmp_path, flag, f"--fps={fps}")
    assert score_tracks(labels, tracks)["idf1"] == 100
    assert np.unique(tracks.columns["speed"].round(1)).tolist() == [0, 12, 15]


def test_motchallenge_boxes_with_their_video(tmp_path):
    shots = make_road_scene(1, 0, frame_count=8).shots
    write_mp4(tmp_path / "v.mp4", (decode_image(shot.encoded_image(), "") for shot in shots), 2)
    labels = Tracks.from_frames({shot.frame: shot.labels.rows() for shot in shots})
    ones = np.ones(len(labels.ids))
    write_motchallenge(
        tmp_path / "det.txt", Tracks(labels.frames, -ones, labels.places, None, {"score": ones})
    )
    tracks = run_track(
        tmp_path, tmp_path / "v.mp4", f"--detections={tmp_path / 'det.txt'}", "--online"
    )
    assert score_tracks(labels, tracks)["idf1"] > 95 and tracks.columns["time"].max() == 3.5
    assert (
        score_files(tmp_path / "out/tracks.csv", tmp_path / "out/tracks.txt")["overall"]["idf1"]
        == 100
    )


def test_results_replace_neither_the_input_nor_a_users_file(tmp_path):
    flag = write_detections(tmp_path)
    run_track(tmp_path, flag), run_track(tmp_path, flag)
    with pytest.raises(SystemExit, match="would replace"):
        run_track(tmp_path, f"--detections={tmp_path / 'out/tracks.csv'}")
    (tmp_path / "out/report.html").write_text("user text")
    with pytest.raises(SystemExit, match=r"report\.html was not written by mvbev"):
        run_track(tmp_path, flag)
    assert (tmp_path / "out/report.html").read_text() == "user text"


def test_a_scene_produces_tracks_tables_a_report_and_a_video(tmp_path):
    halves = {f"={x}": [[x, -1], [x + 4, -1], [x + 4, 8], [x, 8]] for x in (0, 4)}
    corner = [[[-1, -1], [2, -1], [2, 2], [-1, 2]]]
    tracks = run_track(
        tmp_path,
        copy_site(tmp_path, zones=halves, lines={"mid": [[4, 0], [4, 7]]}, ignore=corner)[1](),
    )
    is_outside = (LABELS.places > 2).any(1)
    assert not is_outside.all() and (tracks.places > 2).any(1).all()
    assert score_tracks(LABELS.where(is_outside), tracks)["moda"] > 92
    zones = read_table(tmp_path / "out/zones.csv")
    assert [row[0] for row in zones] == ["'=0", "'=4"]
    total_dwell_s = sum(int(visits) * float(mean) for _, visits, _, mean, _ in zones)
    assert total_dwell_s == pytest.approx(len(tracks.ids) / FPS, rel=0.08)
    assert all(float(agreement) > 0.6 for _, agreement in read_table(tmp_path / "out/cameras.csv"))
    with av.open(tmp_path / "out/tracks.mp4") as video:
        assert sum(1 for _ in video.decode(video=0)) == STEPS


def test_a_damaged_video_leaves_partial_tracks(tmp_path):
    _, save_scene = copy_site(tmp_path)
    for path in tmp_path.glob("camera*.mp4"):
        with av.open(path) as video:
            start = [packet.pos for packet in video.demux()][20]
        content = path.read_bytes()
        end = content.index(b"moov") - 4
        path.write_bytes(content[:start] + bytes(end - start) + content[end:])
    with pytest.raises(SystemExit, match=r"camera\d\.mp4 .*tracks are in"):
        run_track(tmp_path, save_scene())
    assert 12 < read_tracks(tmp_path / "out/tracks.csv").frames.max() < 21


def test_a_delayed_camera_is_synchronized(tmp_path, capsys):
    _, save_scene = copy_site(tmp_path)
    write_tracks(tmp_path / "boxes2.csv", make_view_boxes(2, delay_steps=2), with_ids=False)
    assert score_tracks(LABELS, run_track(tmp_path, save_scene()))["moda"] > 95
    delay_s = capsys.readouterr().err.split("camera camera3: it started ")[1].split(" s late")[0]
    assert float(delay_s) == pytest.approx(1, abs=0.05)


def test_an_aerial_video_needs_a_plausible_scale(tmp_path):
    write_mp4(tmp_path / "v.mp4", [np.zeros((64, 64, 3), np.uint8)], 30)
    for flags, message in (([], "needs its scale"), (["--gsd=5"], "not centimetres")):
        with pytest.raises(SystemExit, match=message):
            run_track(tmp_path, tmp_path / "v.mp4", *flags)


def test_the_api_returns_what_the_command_writes_and_prints(tmp_path, capsys):
    write_mp4(tmp_path / "v.mp4", [np.zeros((64, 128, 3), np.uint8)] * 10, 2)
    write_yaml({"source": "v.mp4", "lines": {"gate": [[50, 0], [50, 64]]}}, tmp_path / "s.yaml")
    boxes = {n: {"places": np.array([[10.0 * n, 5, 10, 8]])} for n in range(10)}
    flag = write_detections(tmp_path, Tracks.from_frames(boxes))
    expected = run_track(tmp_path, tmp_path / "s.yaml", flag, "--scale=0,0,30,40,10")
    result = api.track(
        str(tmp_path / "s.yaml"),
        out=tmp_path / "out",
        detections=str(tmp_path / "rows.csv"),
        scale=(0, 0, 30, 40, 10),
    )
    assert f"{result}\n" == capsys.readouterr().out and result.output_directory == tmp_path / "out"
    np.testing.assert_allclose(result.tracks.columns["speed"], expected.columns["speed"])
    assert [list(row) for row in result.tables["lines"][1:]] == [["gate", 0, 1]]
    assert ["motion could not be estimated" in x.message for x in result.diagnostics] == [True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Give a source, or --detections"),
        ({"detections": "a.csv", "model": "run"}, "not both"),
        ({"source": "v.mp4", "gsd": 1, "scale": "0,0,1,1,1"}, "not both"),
        ({"detections": "a.csv", "gsd": 1}, "need a source"),
        ({"source": "v.mp4", "fps": 0}, "--fps must be a positive number"),
        ({"source": "v.mp4", "threshold": "high"}, "--threshold must be a positive number"),
        ({"source": "v.mp4", "gsd": np.nan}, "--gsd must be a positive number"),
        ({"source": "v.mp4", "start": "1:75"}, "--start must be seconds, M:SS or H:MM:SS"),
        ({"source": "v.mp4", "start": 61, "end": "1:00"}, "--end must be later than --start"),
        ({"source": "v.mp4", "end": 1, "duration": 1}, "not both"),
        ({"source": "v.mp4", "scale": "1,2,3"}, "--scale must be X1,Y1"),
    ],
)
def test_the_api_and_the_command_reject_the_same_arguments(tmp_path, arguments, message):
    with pytest.raises(api.InputError, match=message):
        api.track(out=tmp_path / "out", **arguments)
    flags = [x if name == "source" else f"--{name}={x}" for name, x in arguments.items()]
    with pytest.raises(SystemExit, match=message):
        run_track(tmp_path, *flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["a/door.mp4", "--no_video", "a/till.mp4"], ["door", "till"]),
        (["a/door.mp4", "b/door.mp4"], ["a", "b"]),
        (["a/door.mp4", "a/till.mp4", "b/door.mp4"], ["door_1", "till_2", "door_3"]),
        (["a/door.mp4", "--ground"], ["door"]),
    ],
)
def test_videos_are_the_cameras_of_a_bare_scene(tmp_path, monkeypatch, arguments, names):
    def list_cameras(scene, *_):
        assert not scene.is_aerial and not any(source.camera for source in scene.sources)
        raise api.InputError(repr([source.name for source in scene.sources]))

    monkeypatch.setattr("mvbev.jobs.footage.prepare_rig", list_cameras)
    monkeypatch.chdir(tmp_path)
    for path in (tmp_path / x for x in arguments if x.endswith(".mp4")):
        path.parent.mkdir(exist_ok=True)
        write_mp4(path, [np.zeros((64, 64, 3), np.uint8)], 30)
    for flags, message in (
        ([], repr(names)),
        (["--gsd=0.1"], "are for one view from above"),
        (["a/door.mp4"], "given twice"),
        (["--start=5"], "before --start"),
        (["--jsonl"], "whose sources are streams"),
    ):
        with pytest.raises(SystemExit, match=re.escape(message)):
            run_track(tmp_path, *arguments, *flags)


def test_a_part_of_a_file_of_detections_keeps_its_times(tmp_path):
    tracks = run_track(tmp_path, write_detections(tmp_path), "--fps=2", "--start=3", "--end=0:10")
    assert tracks.listed_frames.tolist() == list(range(6, 20))
    np.testing.assert_array_equal(tracks.columns["time"], tracks.frames / 2)


def test_a_file_of_detections_imports_no_jax(tmp_path):
    script = "import sys, mvbev.track as t; t.main(); sys.exit('jax' in sys.modules)"
    flags = [write_detections(tmp_path), f"--out={tmp_path / 'out'}"]
    subprocess.run([sys.executable, "-c", script, *flags], check=True, timeout=100)


def test_a_models_sampling_rate_and_gsd_select_the_steps(tmp_path, monkeypatch):
    image_shapes = {}

    class StubDetector(api.Detector):
        def detect(self, steps):
            for step in steps:
                image_shapes[step.frame] = step.images[0].shape
                yield api.Detections(np.array([[5, 5, 9, 9.0]]), np.ones(1), np.zeros((1, 0)))

    monkeypatch.setitem(FAMILIES, "stub", api.Family(object, StubDetector, is_aerial=True))
    write_mp4(tmp_path / "v.mp4", [np.zeros((128, 256, 3), np.uint8)] * 6, 10)
    model = api.Model({"family": "stub", "tracker": "ours"}, {}, 0.5, sampling_rate_hz=5, gsd=0.4)
    api.track(tmp_path / "v.mp4", out=tmp_path / "out", model=model, gsd=0.2)
    assert image_shapes == dict.fromkeys([0, 2, 4], (64, 128, 3))
