import csv
import dataclasses
import json

import numpy as np
import pytest

from mvbev.jobs import outputs
from mvbev.jobs.scene_outputs import SceneAnalysis, write_results
from tests.analysis.walks import make_tracks
from tests.viz.sites import EASTWARD, MARKUP_NAME, analyse_site


def test_every_table_is_a_known_result_in_which_no_name_is_a_formula(tmp_path):
    walks = [(start_s, EASTWARD, "@bus") for start_s in range(0, 3600, 600)]
    analysis, _ = analyse_site(tmp_path, walks, range(3600), start_time=None)
    tables = write_results(tmp_path, analysis, [])
    assert {f"{name}.csv" for name in tables} == {*outputs.TABLE_FILES, outputs.EVENTS_FILE}
    for path in tmp_path.glob("*.csv"):
        cells = [x for row in csv.reader(path.read_text("utf-8").splitlines()) for x in row]
        assert not any(cell.startswith(("=", "@")) for cell in cells)
    events = list(csv.DictReader((tmp_path / "events.csv").read_text("utf-8").splitlines()))
    crossings = [list(x.values())[:6] for x in events if x["kind"] == "crossing"]
    assert crossings[:2] == [
        ["2.5", "3", "0", "crossing", "door", "in"],
        ["6.5", "7", "0", "crossing", f"'{MARKUP_NAME}", "right"],
    ]
    assert "Peak: 1 at once, at 0.5 s" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("row_count", [0, 1])
def test_the_first_step_of_a_live_run_has_a_report(tmp_path, row_count):
    finished, tracks = analyse_site(tmp_path, [(0, EASTWARD)], range(9))
    analysis = SceneAnalysis(finished.scene, 5, 3)
    analysis.add_steps(tracks.where(slice(row_count)), [0])
    tables = write_results(tmp_path, analysis, [], is_running=True)
    assert tables["lines"][1] == ["door", 0, 0] and not (tmp_path / "events.csv").exists()
    assert b"still running" in (tmp_path / "report.html").read_bytes()


def test_geojson_has_a_feature_for_each_track_with_a_position(tmp_path):
    points = [(-70.6, -33.4), (-70.7, -33.5), (np.nan, np.nan)]
    tracks = make_tracks((0, points, "bus"), (1, points[1:], "car"), (0, points[2:] * 2, "car"))
    columns = {**tracks.columns, "longitude": tracks.places[:, 0], "latitude": tracks.places[:, 1]}
    outputs.write_track_files(tmp_path, dataclasses.replace(tracks, columns=columns))
    line, point = json.loads((tmp_path / "tracks.geojson").read_text())["features"]
    assert line["properties"] == {"id": 0, "start": 0, "end": 1, "class": "bus"}
    assert line["geometry"] == {
        "type": "LineString",
        "coordinates": [[-70.6, -33.4], [-70.7, -33.5]],
    }
    assert point["geometry"] == {"type": "Point", "coordinates": [-70.7, -33.5]}
