"""A family that a config file registers works in every command."""

from pathlib import Path

import pytest

from mvbev import api
from mvbev.datasets.roads import make_road_scene
from mvbev.registry import FAMILIES

TOY_PATH = Path(__file__).with_name("toy_family.py")


@pytest.mark.slow
def test_a_family_outside_the_package_trains_evaluates_and_tracks(tmp_path):
    flights = make_road_scene(2, 1, frame_count=8)
    api.register_dataset("toy_roads", lambda _: flights, aerial=True)
    spec, workdir = f"{TOY_PATH}:toy_roads", tmp_path / "run"
    scores = api.train(spec, data=tmp_path, workdir=workdir).scores["overall"]
    assert scores["recall"] > 10
    paper_scores = api.evaluate(spec, {"tracker": "paper"}, workdir=workdir).scores["overall"]
    assert paper_scores["id_switches"] != scores["id_switches"]

    (tmp_path / "frames").mkdir()
    for shot in flights.shots[-8:]:
        (tmp_path / f"frames/{shot.frame}.jpg").write_bytes(shot.encoded_image())
    result = api.track(tmp_path / "frames", out=tmp_path / "out", model=workdir, fps=2, gsd=0.14)
    assert len(result.tracks.ids) > 8

    del FAMILIES["toy"]
    with pytest.raises(api.InputError, match="register_family"):
        api.load_model(workdir)
