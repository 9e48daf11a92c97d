import dataclasses

import numpy as np
import pytest
import shapely

from benchmarks import events as made_up
from mvbev.analysis import activity as activity_module
from mvbev.analysis.activity import Activity
from mvbev.analysis.site import Site
from mvbev.geometry.grid import Area
from mvbev.geometry.polygons import is_inside_polygons
from tests.analysis.walks import analyse_walks, make_rectangle, make_tracks

GATE = {"gate": np.array([[4, 1], [4, 3]])}
QUEUE = {"queue": make_rectangle(4, 1, 6, 3)}


@pytest.fixture(scope="module")
def walks():
    return made_up.make_walks(40, np.random.default_rng(1))


def list_events(*walks, **settings):
    return [(x.kind, x.direction, x.time) for x in analyse_walks(*walks, **settings).events]


def test_points_in_polygons_equal_shapelys():
    rng = np.random.default_rng(0)
    angles, points = np.sort(rng.uniform(0, 2 * np.pi, 12)), rng.uniform(-1, 1, (500, 2))
    star = np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(0.2, 1, (12, 1))
    expected = shapely.contains_xy(shapely.Polygon(star), *points.T)
    assert (is_inside_polygons(points, [star]) == expected).all() and 20 < expected.sum() < 480


@pytest.mark.parametrize("rate_hz", [2, 10])
def test_events_equal_the_exact_geometry(walks, rate_hz):
    result = made_up.measure_accuracy(walks, rate_hz, noise_m=0)
    assert result["events"] > 150 and result["missed"] == result["invented"] == 0
    assert result["max_time_error_steps"] < 1


def test_single_steps_give_the_events_of_one_chunk_soon_after_they_happen(walks):
    tracks, times = made_up.sample_walks(walks, 2, 0.15, np.random.default_rng(0))
    whole, live, delays_s = Activity(made_up.SITE), Activity(made_up.SITE, track_timeout_s=3), []
    whole.add_steps(tracks, times)
    for frame, time in enumerate(times):
        events = live.add_steps(tracks.where(tracks.get_frame_slice(frame)), [time])
        delays_s += [time - event.time for event in events]
    assert whole.end_tracks() and not live.end_tracks()
    assert sorted(live.events) == sorted(whole.events) and np.median(delays_s) < 2


def test_standing_on_a_line_or_passing_its_end_is_no_crossing():
    oscillating = [(x, 2) for x in (3, 3.9, 4.1, 3.9, 4.1, 5)]
    turning_back, passing = [(3, 2), (4.15, 2), (3, 2)], [(3, 3.1), (5, 3.1)]
    waiting_until_the_end = [(3, 2), (3.9, 2), *[(4.1, 2)] * 4]
    walks = oscillating, turning_back, passing, waiting_until_the_end, waiting_until_the_end[::-1]
    assert list_events(*((0, x) for x in walks), lines=GATE) == [("crossing", "right", 3.5)]


def test_a_crossing_near_a_lines_end_counts_although_the_track_clears_it_elsewhere():
    walk = [(3, 2.7), (3.9, 2.7), (4.1, 2.8), (4.1, 4), (4.1, 5), (5, 5)]
    assert list_events((0, walk), lines=GATE) == [("crossing", "right", 1.5)]


def test_a_line_on_the_areas_edge_counts_tracks_that_enter_or_leave_there():
    entering = [(0.3, 2), (1.3, 2), (2.3, 2), (3.3, 2)]
    already_inside, along_the_edge = entering, [(0.3, y) for y in (1.5, 2, 2.5)]
    walks = (0, already_inside), (5, entering), (10, entering[::-1]), (15, along_the_edge)
    events = list_events(*walks, lines={"door": np.array([[0, 1], [0, 3]])}, duration_s=30)
    assert events == [("crossing", "right", 4.7), ("crossing", "left", 13.3)]


@pytest.mark.parametrize("is_live", [False, True])
def test_people_who_leave_and_return_count_as_if_each_visit_had_its_own_id(is_live):
    leaving = [(x + 0.3, 2) for x in (3, 2, 1, 0)]
    at_the_views_edge = [(8, 2), (8.5, 2), (9, 2)]
    walks = (1, leaving), (20, at_the_views_edge), (40, [(2, 2), *leaving[2:]]), (50, leaving[::-1])
    lines = GATE | {"door": np.array([[0, 1], [0, 3]])}
    site = Site(QUEUE | {"hall": make_rectangle(-1, 0, 1, 4)}, lines, Area((0, 10), (-10, 10)))
    tracks, results = make_tracks(*walks), []
    for ids in (tracks.ids, 0 * tracks.ids):
        activity, rows = Activity(site), dataclasses.replace(tracks, ids=ids)
        for times in np.split(np.arange(60), 60 if is_live else 1):
            activity.add_steps(rows.where(np.isin(rows.frames, times)), times)
        activity.end_tracks()
        results.append(sorted(event._replace(id=0) for event in activity.events))
    assert results[0] == results[1]
    assert [event.name for event in results[1] if event.kind == "crossing"] == ["door"] * 3


def test_a_person_hidden_in_the_middle_is_counted_across_the_gap():
    tracks = make_tracks((1, [(2, 2), (3, 2)]), (20, [(5, 2), (6, 2)]))
    activity = Activity(Site({}, GATE, Area((0, 10), (-10, 10))))
    events = activity.add_steps(dataclasses.replace(tracks, ids=0 * tracks.ids), np.arange(30))
    assert [(event.name, event.time) for event in events] == [("gate", 11)]


def test_stepping_over_a_narrow_zone_is_a_visit():
    events = list_events((0, [(3, 2), (5, 2)]), zones={"strip": make_rectangle(3.9, 0, 4.1, 6)})
    assert events == [("entry", "in", 0.45), ("exit", "out", 0.55)]


def test_waiting_on_a_zones_edge_is_one_visit_and_touching_it_is_none():
    jitter = np.random.default_rng(0).normal((4, 2), 0.08, (200, 2))
    activity, times = Activity(Site(QUEUE, {}, made_up.SITE.area)), np.arange(202) / 3
    tracks = make_tracks((0, [(2, 2), *jitter, (2, 2)]))
    activity.add_steps(dataclasses.replace(tracks, columns={"time": times}), times)
    activity.end_tracks()
    assert [event.kind for event in activity.events] == ["entry", "exit"]
    assert (jitter[:, 0] < 3.8).any()  # so some rows are beyond the hysteresis
    assert not list_events((0, [(3, 2), (4.1, 2), (3, 2)]), zones=QUEUE)


def test_a_track_can_appear_and_disappear_in_a_zone():
    walk = [(5, 2), (7, 2), (7, 2), (7, 2), (5, 2)]
    assert list_events((0, walk), zones=QUEUE) == [
        ("entry", "appeared", 0),
        ("exit", "out", 0.5),
        ("entry", "in", 3.5),
        ("exit", "disappeared", 4),
    ]


def test_left_is_as_seen_in_an_image_whose_y_axis_points_down():
    settings = {"lines": GATE, "line_directions": {"gate": ("in", "out")}}
    walk = (0, [(3, 2), (5, 2)])
    assert list_events(walk, **settings)[0][1] == "out"
    assert list_events(walk, **settings, is_y_down=True)[0][1] == "in"


def test_the_path_sample_is_bounded_and_uniform(monkeypatch):
    monkeypatch.setattr(activity_module, "MAX_SAMPLE_ROW_COUNT", 6000)
    activity = Activity(made_up.SITE)
    for start_s in range(0, 4000, 1000):
        activity.add_steps(*made_up.make_crowd(start_s, start_s + 1000, 1))
    times = activity.path_sample.get_rows()[:, 1]
    assert len(times) <= 6000 and times.mean() == pytest.approx(2000, rel=0.1)
    assert len(times) * activity.path_sample.stride == pytest.approx(40_000, rel=0.1)
