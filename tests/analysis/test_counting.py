import collections
import datetime

import numpy as np
import pytest

from mvbev.analysis.counting import make_count_tables, make_event_table
from tests.analysis.walks import analyse_walks, make_rectangle

LINES = {"west": np.array([[3, 0], [3, 4]]), "east": np.array([[7, 0], [7, 4]])}
ZONES = {"west": make_rectangle(0, 0, 2, 4), "east": make_rectangle(8, 0, 10, 4)}
START_TIME = datetime.datetime(2027, 1, 7, 7, 52)


def make_positions(*xs):
    return np.c_[xs, np.full(len(xs), 2)]


THROUGH = make_positions(2, 4, 6, 8)


def make_tables(*walks, **settings):
    return make_count_tables(analyse_walks(*walks, **settings))


def test_visits_dwell_times_and_movements_by_interval():
    tables = make_tables(
        (0, make_positions(1, 1, 1, 5, 9)),
        (58, make_positions(9, 5, 5, 1, 5, 5, 1)),
        (0, make_positions(9, 9)),
        zones=ZONES,
        interval_s=60,
    )
    assert tables["zones"] == [
        ["zone", "visits", "tracks", "mean_dwell", "longest_dwell"],
        ["west", 3, 2, 1, 2.2],
        ["east", 3, 3, 0.7, 1],
    ]
    assert tables["movements"] == [
        ["start", "from", "to", "count"],
        [0, "east", "", 1],
        [0, "west", "east", 1],
        [60, "east", "west", 1],
        [60, "west", "west", 1],
    ]


@pytest.mark.parametrize(
    ("xs", "expected"),
    [
        ((2, 4, 5, 4, 2), [("west", "west")]),
        ((5, 6, 8), [("", "east")]),
        ((8, 6, 5), [("east", "")]),
        ((2, 5, 8, 5, 2), [("east", "west"), ("west", "east")]),
        ((5, 8, 5), [("", "east"), ("east", "")]),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_movements_between_lines_do_not_depend_on_a_lines_direction(xs, expected, order):
    lines = {name: line[::order] for name, line in LINES.items()}
    rows = make_tables((0, make_positions(*xs)), lines=lines)["movements"][1:]
    assert [tuple(row[1:3]) for row in rows] == expected


def test_leaving_through_a_zone_has_an_unknown_origin():
    rows = make_tables((0, make_positions(5, 7, 9, 11)), zones=ZONES)["movements"]
    assert rows[1:] == [[0, "", "east", 1]]


def test_a_zone_and_a_line_of_one_name_are_counted_separately():
    tables = make_tables((0, make_positions(1, 4, 6, 9)), zones=ZONES, lines=LINES)
    assert tables["movements"][1:] == [[0, "west", "east", 1, kind] for kind in ("line", "zone")]
    assert tables["turns"][:2] == [
        ["kind", "from", "to_west", "to_east", "to"],
        ["line", "west", 0, 1, 0],
    ]


def test_every_table_is_a_sum_of_events_and_of_classes():
    rng = np.random.default_rng(0)
    walks = [
        (rng.integers(200), make_positions(*rng.uniform(0, 10, 8)), rng.choice(["car", "bus"]))
        for _ in range(30)
    ]
    summary = analyse_walks(*walks, zones=ZONES, lines=LINES, interval_s=60)
    tables, (header, *rows) = (
        make_count_tables(summary),
        make_event_table(summary.site, summary.events),
    )
    events = [dict(zip(header, row, strict=True)) for row in rows]
    expected = collections.Counter(
        (
            x["class"],
            x["time"] // 60 * 60,
            x["kind"],
            x["name"],
            x["direction"] * (x["kind"] == "crossing"),
        )
        for x in events
    )
    assert {(*x[:2], *x[3:6]): x[6] for x in tables["counts_by_class"][1:] if x[6]} == expected
    for name, right_count, left_count in tables["lines"][1:]:
        directions = [
            x["direction"] for x in events if (x["kind"], x["name"]) == ("crossing", name)
        ]
        assert (right_count, left_count) == (directions.count("right"), directions.count("left"))
    for name, column in (("lines", 1), ("zones", 1), ("movements", 3), ("turns", 3), ("speeds", 0)):
        by_class = sum(row[column + 1] for row in tables[f"{name}_by_class"][1:])
        assert by_class == sum(row[column] for row in tables[name][1:]) > 10


def test_intervals_start_on_the_quarter_hour_and_uncovered_ones_are_empty():
    tables = make_tables(
        (100, THROUGH),
        (1500, make_positions(*[1] * 91)),
        lines=LINES,
        zones=ZONES,
        start_time=START_TIME,
        duration_s=2280,
        gap=(480, 1380),
    )
    assert [(*x[:2], *x[5:]) for x in tables["counts"] if x[3:5] == ["west", "right"]] == [
        (-420, 480, 1, "2027-01-07T07:45:00"),
        (480, 0, "", "2027-01-07T08:00:00"),
        (1380, 900, 0, "2027-01-07T08:15:00"),
    ]
    assert [x[3:5] for x in tables["occupancy"] if x[2] == "west"][1:] == [["", ""], [0.1, 1]]


def test_the_peak_hour_is_four_covered_quarter_hours():
    counts = [20, 2, 4, 8, 6, 6, 1]  # the first quarter hour is only partly covered
    walks = [(900 * i + n, THROUGH) for i, count in enumerate(counts) for n in range(count)]
    rows = make_tables(*walks, lines=LINES, start_time=START_TIME, duration_s=5880)["peak_hours"]
    assert rows[-1] == [1380, "line movement", "", 24, 0.75, "2027-01-07T08:15:00"]
    assert "peak_hours" not in make_tables(*walks[:22], lines=LINES, duration_s=3000)


def test_speeds_exclude_stops_and_parked_vehicles():
    parked = [(0, make_positions(*[5] * 20))] * 9
    waiting = (0, make_positions(*[0] * 10, *range(0, 50, 5)))
    header, row = make_tables(*parked, waiting, min_moving_speed=1)["speeds"]
    assert dict(zip(header, row, strict=True)) == {
        "tracks": 10,
        "stationary_tracks": 9,
        "moving_time": 10,
        "stopped_time": 10,
        "median": 5,
        "percentile_85": 5,
    }
