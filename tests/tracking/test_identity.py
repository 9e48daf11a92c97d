import numpy as np
import pytest

from mvbev.geometry.grid import Area
from mvbev.tracking.motion import normalize_rows
from tests.tracking.sequences import has_one_id_each, track_objects

AREA = Area((0, 12), (0, 8))


@pytest.mark.parametrize(("gap_s", "expected_id_count"), [(8, 1), (59, 1), (70, 2)])
@pytest.mark.parametrize("area", [AREA, None])
def test_a_person_hidden_in_the_middle_keeps_their_id(gap_s, expected_id_count, area):
    def get_people(time):
        walked_s = min(time, 5) + max(time - 5 - gap_s, 0)
        return {
            "hidden": None if 5 < time < 5 + gap_s else (0.5 + walked_s, 4),
            "near": time < 4 and (0.2, 0.2),
            "far": time < 4 and (11.8, 7.8),
        }

    for ids in track_objects(get_people, gap_s + 9, 1, area, noise_std=0.03):
        assert len(ids["hidden"]) == expected_id_count


@pytest.mark.parametrize("area", [AREA, None])
def test_a_person_who_enters_where_another_left_gets_a_new_id(area):
    def get_people(time):
        return {"leaves": time <= 6 and (6.1 - time, 4), "enters": time >= 14 and (time - 13.9, 4)}

    assert all(has_one_id_each(ids, 2) for ids in track_objects(get_people, 20, 2, area))


def test_a_weak_duplicate_for_one_step_gets_no_id():
    def get_people(time):
        is_doubled = 3 < time < 3.4
        return {"person": (2 + time, 4), "duplicate": is_doubled and (2 + time, 4.6)}

    online_ids, _ = track_objects(get_people, 6, 3, AREA)
    assert online_ids == {"person": {1}}


def test_heights_tell_which_of_two_hidden_people_reappears():
    def get_people(time):
        shift = 0.8 * (time > 10)  # each reappears where the other vanished
        return {} if 4 < time < 14 else {"adult": (5 + shift, 4), "child": (5.8 - shift, 4)}

    def get_fields(names):
        return {"heights": np.array([{"adult": 1.8, "child": 1.2}[name] for name in names])}

    results = track_objects(get_people, 18, 2, AREA, get_fields=get_fields)
    assert all(has_one_id_each(ids, 2) for ids in results)


@pytest.mark.parametrize(
    ("distinctness", "is_reidentified"), [(1, True), (0.02, False), (0, False)]
)
def test_a_person_who_left_is_reidentified_only_if_others_look_different(
    distinctness, is_reidentified
):
    rng, names = np.random.default_rng(0), ["returns", "stays", "new"]
    appearances = dict(zip(names, 1 + distinctness * 4 * np.eye(3, 8), strict=True))

    def get_people(time):
        return {
            "returns": (6.1 - time, 4) if time <= 6 else time >= 90 and (101.9 - time, 6),
            "stays": time < 8 and (9, 1),
            "new": time >= 90 and (time - 89.9, 4),
        }

    def get_fields(names):
        embeddings = np.reshape([appearances[name] for name in names], (-1, 8))
        return {"embeddings": normalize_rows(embeddings + rng.normal(0, 0.1, embeddings.shape))}

    _, ids = track_objects(get_people, 96, 1, AREA, get_fields=get_fields)
    assert len(ids["returns"]) == 2 - is_reidentified and not ids["new"] & ids["returns"]


def test_a_parked_car_keeps_its_id_and_one_that_drove_off_does_not_lend_its_own():
    def get_cars(time):
        return {
            "parked": not 3 < time < 60 and (800, 360, 120, 70),
            "first": time < 3 and (100 + 150 * time, 600, 120, 70),
            "second": time > 60 and (520 - 150 * (time - 60), 600, 120, 70),
        }

    assert all(has_one_id_each(ids, 3) for ids in track_objects(get_cars, 63, 3, noise_std=1))


def test_a_track_that_replaces_another_after_a_short_overlap_is_joined_to_it():
    def get_people(time):
        return {"old": time < 5.1 and (1 + time, 4), "new": time > 4.4 and (1 + time, 4.4)}

    online, refined = track_objects(get_people, 9, 4, AREA)
    assert has_one_id_each(online, 2) and refined["old"] == refined["new"] == {1}
