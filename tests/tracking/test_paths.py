import numpy as np
import pytest

from tests.tracking.sequences import has_one_id_each, track_objects


def get_turning_box(distance):
    """A road runs east for 300 px, turns right by 90 degrees in 236 px, and runs south."""
    angle = np.clip((distance - 300) / 150, 0, np.pi / 2)
    x = min(distance, 300) + 150 * np.sin(angle)
    y = 150 - 150 * np.cos(angle) + max(distance - 536, 0)
    return 0 <= distance < 850 and (x, y, 20, 20)


@pytest.mark.parametrize("has_witness", [True, False])
def test_a_turn_under_a_tree_is_joined_along_the_path_of_another_vehicle(has_witness):
    def get_cars(time):
        hidden = {
            delay_s: not 280 < (distance := 40 * (time - delay_s)) < 560
            and get_turning_box(distance)
            for delay_s in (10, 13)
        }
        return hidden | {"witness": has_witness and get_turning_box(40 * time)}

    online, refined = track_objects(get_cars, 35, 2, noise_std=0.5)
    assert len(online[10]) == 2
    assert has_one_id_each(refined, 3) if has_witness else len(refined[10]) == 2


def test_two_way_traffic_is_joined_under_a_bridge_that_hides_all_of_it():
    def get_cars(time):
        distances = {n: (40 + 2 * n) * (time - 2 * n) for n in range(6)}
        return {
            n: 0 <= x < 900
            and not 300 < x < 600
            and (900 - x if n % 2 else x, 25 * (n % 2), 30, 13)
            for n, x in distances.items()
        }

    assert has_one_id_each(track_objects(get_cars, 30, 2, noise_std=0.5)[1], 6)
