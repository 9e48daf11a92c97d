"""Files of detections: units, scores, classes, brief tracks and a moving camera."""

import csv
from pathlib import Path

import cv2
import numpy as np
import pytest

from benchmarks.scenes import write_mp4, write_yaml
from mvbev import track
from mvbev.diagnostics import collect_diagnostics
from mvbev.jobs.walking_speed import check_walking_speed
from mvbev.pipeline.tracking import track_detections
from mvbev.records import Tracks

BOX_HEADER = "frame,left,top,width,height"


def track_rows(directory, header, rows, *flags):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    (directory / "rows.csv").write_text("\n".join(lines))
    paths = [f"--detections={directory / 'rows.csv'}", f"--out={directory / 'out'}"]
    track.main([*map(str, flags), *paths])
    output_lines = (directory / "out/tracks.csv").read_text().splitlines()
    return [row for row in csv.DictReader(output_lines) if row["id"]]


def count_tracks(rows):
    return len({row["id"] for row in rows})


@pytest.mark.parametrize(("step", "unit"), [(40, "milliseconds"), (40_000, "microseconds")])
def test_time_in_another_unit_is_rejected_with_the_frame_rate(tmp_path, step, unit):
    rows = [(frame, frame / 20, 1, 10**12 + frame * step) for frame in range(20)]
    with pytest.raises(SystemExit, match=f"in {unit}: if so, give --fps=25,"):
        track_rows(tmp_path, "frame,x,y,time", rows)


def test_degrees_are_rejected_but_a_standing_person_is_not(tmp_path):
    rows = [(frame, -122.4 + frame * 1e-4, 37.8) for frame in range(50)]
    with pytest.raises(SystemExit, match="longitude and latitude in degrees"):
        track_rows(tmp_path, "frame,x,y", rows, "--fps=2")
    rows = [(n, *xy) for n, xy in enumerate(np.random.default_rng(0).normal(8, 0.005, (50, 2)))]
    assert count_tracks(track_rows(tmp_path, "frame,x,y", rows, "--fps=2")) == 1


@pytest.mark.parametrize(
    ("fps", "row_count", "has_standing_person"), [(10, 8, True), (2, 3, False)]
)
def test_people_in_a_narrow_view_survive_refinement(tmp_path, fps, row_count, has_standing_person):
    rows = [
        (6 * fps * person + index, 1.4 * index / fps, 1)
        for person in range(8)
        for index in range(row_count)
    ]
    rows += [(frame, 0, 6) for frame in range(48 * fps) if has_standing_person]
    assert (
        count_tracks(track_rows(tmp_path, "frame,x,y", rows, f"--fps={fps}"))
        == 8 + has_standing_person
    )


@pytest.mark.parametrize(("flags", "track_count"), [([], 2), (["--threshold=0.5"], 1)])
def test_binary_scores_and_the_threshold_summary(tmp_path, capsys, flags, track_count):
    rows = [(n, n, 200 * score, 30, 80, score) for n in range(30) for score in (0, 1)]
    tracks = track_rows(tmp_path, f"{BOX_HEADER},score", rows, "--fps=10", *flags)
    assert count_tracks(tracks) == track_count
    assert f"threshold 0.5: {60 - 30 * track_count} of 60 detections" in capsys.readouterr().out


@pytest.mark.parametrize("flags", [[], ["--online"]])
def test_each_track_has_one_class(tmp_path, flags):
    rows = [(n, 4 * n, 0, 60, 30, "car" if n % 4 else "truck") for n in range(60)]
    rows += [(n, 0, 200, 50, 70, "person") for n in range(30)]
    rows += [(n, 0, 200, 50, 70, "chair") for n in range(33, 60)]
    tracks = track_rows(tmp_path, f"{BOX_HEADER},class", rows, "--fps=10", *flags)
    assert len(tracks) == len(rows) and count_tracks(tracks) == 3
    assert len({(row["id"], row["class"]) for row in tracks}) == 3
    assert {row["class"] for row in tracks} == {"car", "person", "chair"}


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize("fault", ["jump", "jump in a gap", "failed estimate"])
def test_parked_cars_keep_their_ids_under_camera_motion(fault, online):
    shifts = np.full(30, 12.0) if fault == "failed estimate" else 16.0 * (np.arange(30) == 15)
    lefts = 16 * np.arange(8) + shifts.cumsum()[:, None]
    boxes = np.stack(np.broadcast_arrays(lefts, 50, 13, 32), -1)
    hidden_frames = (14, 15, 16) if fault == "jump in a gap" else ()
    detections = Tracks.from_frames(
        {n: {"places": boxes[n], "score": np.ones(8)} for n in range(30) if n not in hidden_frames}
    )
    motions = [np.array([[1, 0, shift], [0, 1, 0]]) for shift in shifts]
    if fault == "failed estimate":
        motions[15] = None
    tracks = track_detections(detections, np.arange(30), np.arange(30) / 10, 0.5, online, motions)
    assert len(tracks.ids) == (len(detections.ids) if online else 240)
    np.testing.assert_allclose(tracks.places, boxes[tracks.frames, tracks.ids - 1], atol=1e-6)


@pytest.mark.parametrize("scale", [{"gsd": 0.1}, {}])
def test_lines_stay_on_the_ground_of_the_first_frame(tmp_path, scale):
    noise = np.random.default_rng(0).integers(0, 255, (40, 80, 3), np.uint8)
    ground = cv2.resize(noise, None, fx=6, fy=6, interpolation=cv2.INTER_CUBIC)
    write_mp4(tmp_path / "v.mp4", [ground[:, 6 * n : 6 * n + 320].copy() for n in range(16)], 4)
    lines = {"crossed": [[200, 0], [200, 100]], "beside_parked": [[120, 130], [120, 230]]}
    write_yaml({"source": "v.mp4", "lines": lines, **scale}, tmp_path / "scene.yaml")
    # In the image, the moving car stands still and the parked one moves.
    rows = [(n, *xy, 20, 10) for n in range(5, 16) for xy in ((130, 50), (160 - 6 * n, 170))]
    tracks = track_rows(tmp_path, BOX_HEADER, rows, tmp_path / "scene.yaml")
    counts = (tmp_path / "out/lines.csv").read_text().split()[1:]
    assert sorted(counts) == ["beside_parked,0,0", "crossed,0,1"]
    if scale:
        assert {round(float(row["speed"]), 1) for row in tracks} == {0, 2.4}


def test_source_fps_corrects_a_videos_rate_and_fps_does_not(tmp_path):
    write_mp4(tmp_path / "v.mp4", [np.zeros((64, 64, 3), np.uint8)] * 6, 30)
    rows = [(frame, 5, 5, 9, 9) for frame in range(6)]
    for flag, expected_time in (("--source_fps=10", 0.5), ("--fps=10", 5 / 30)):
        tracks = track_rows(tmp_path, BOX_HEADER, rows, tmp_path / "v.mp4", flag)
        assert float(tracks[-1]["time"]) == pytest.approx(expected_time, abs=1e-3)


@pytest.mark.parametrize(
    ("speed", "verdict"), [(0, None), (0.3, "low"), (0.7, None), (1.4, None), (2, "high")]
)
def test_implausible_walking_speeds_name_the_frame_rate(speed, verdict):
    ids, rng, frames = np.arange(20), np.random.default_rng(0), {}
    for frame in range(60):
        positions = np.c_[(ids < 5) * speed * frame / 3, ids] + rng.normal(0, 0.05, (20, 2))
        frames[frame] = {"ids": ids, "places": positions, "time": np.full(20, frame / 3)}
    with collect_diagnostics() as diagnostics:
        check_walking_speed(Path("scene.yaml"), Tracks.from_frames(frames), 25)
    assert len(diagnostics) == bool(verdict)
    assert all(f"is {verdict}" in x.message and "frame rate" in x.message for x in diagnostics)
