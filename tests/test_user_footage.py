"""The multi-view and aerial models on users' scenes, from labels to tracks."""

import numpy as np
import pytest

from benchmarks.flight import Flight, compute_flight_metrics
from benchmarks.scenes import write_mp4, write_yaml
from mvbev import api, label, track
from mvbev.datasets.roads import SIZE, make_road_scene
from mvbev.geometry import oriented
from mvbev.geometry.boxes import get_centres
from mvbev.readers.images import decode_image
from mvbev.readers.track_files import write_tracks
from tests.sites import copy_site

pytestmark = pytest.mark.slow


def test_a_model_trained_on_model_labels_tracks_the_site(tmp_path, optimize_compilation):
    scene, save_scene = copy_site(tmp_path, labels="model_labels.csv")
    label.main([str(save_scene()), f"--out={tmp_path / 'model_labels.csv'}"])
    overrides = {"image_size": (192, 128), "cell": 0.25, "steps": 250}
    result = api.train("multiview:scene", overrides, data=save_scene(), workdir=tmp_path / "run")
    assert "agreement" in str(result) and result.scores["refined"]["overall"]["moda"] > 60

    scene["cameras"] = scene["cameras"][::-1]
    track.main([str(save_scene()), f"--model={result.workdir}", f"--out={tmp_path / 'out'}"])
    assert (
        api.score_files(tmp_path / "labels.csv", tmp_path / "out/tracks.csv")["overall"]["moda"]
        > 70
    )


def test_the_packaged_weights_are_fine_tuned_on_stills_and_then_track_a_flight(tmp_path):
    shots = make_road_scene(10, 1, frame_count=6).shots
    for name in ("images", "labels"):
        (tmp_path / name).mkdir()
    for shot in shots[:60:6]:
        (tmp_path / f"images/{shot.sequence}.jpg").write_bytes(shot.encoded_image())
        corners = (
            oriented.compute_corners(get_centres(shot.labels.boxes), shot.labels.shapes) + 0.5
        ) / SIZE
        np.savetxt(
            tmp_path / f"labels/{shot.sequence}.txt",
            np.pad(corners.reshape(-1, 8), [(0, 0), (1, 0)]),
        )
    write_yaml({"source": "images", "labels": "labels", "gsd": 0.14}, tmp_path / "stills.yaml")
    overrides = {"steps": 80, "crop": 96}
    tuned = api.train(
        "aerial:scene", overrides, data=tmp_path / "stills.yaml", workdir=tmp_path / "run"
    )
    assert tuned.scores["overall"]["moda"] > 70 and tuned.scores["overall"]["angle_error"] is None

    flight = shots[60:]
    write_mp4(
        tmp_path / "v.mp4",
        (decode_image(s.encoded_image(), "").repeat(2, 0).repeat(2, 1) for s in flight),
        2,
    )
    rows = {
        s.frame: {"ids": s.labels.ids, "places": 2 * s.labels.boxes + [0.5, 0.5, 0, 0]}
        for s in flight
    }
    write_tracks(tmp_path / "v.csv", api.Tracks.from_frames(rows))
    flags = ["--scale=0,0,300,400,35", f"--model={tuned.workdir}", f"--out={tmp_path / 'out'}"]
    track.main([str(tmp_path / "v.mp4"), *flags])
    assert api.score_files(tmp_path / "v.csv", tmp_path / "out/tracks.csv")["overall"]["mota"] > 70

    write_yaml({"source": "v.mp4", "labels": "v.csv", "gsd": 0.07}, tmp_path / "flight.yaml")
    resumed_overrides = overrides | {"steps": 2, "init_from": tuned.workdir}
    assert (
        api.train(
            "aerial:scene", resumed_overrides, data=tmp_path / "flight.yaml", workdir=tmp_path / "b"
        ).scores["overall"]["mota"]
        > 60
    )


def test_the_packaged_weights_measure_a_rendered_flight(real_data, tmp_path):
    flight = Flight.create(real_data / "kit_ais", 25, (640, 480), gsd=0.14)
    track.main([str(flight.write(tmp_path, 25)), f"--out={tmp_path / 'out'}"])
    position_error, speed_error, count_error, _ = compute_flight_metrics(
        flight, tmp_path / "out"
    ).values()
    assert position_error < 0.3 and speed_error < 1 and count_error == 0
