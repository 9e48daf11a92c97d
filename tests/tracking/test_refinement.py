import numpy as np
import pytest

from mvbev.records import Tracks
from mvbev.tracking.refinement import estimate_velocities, refine_tracks

TIMES = np.arange(24) / 2


def refine_trajectories(trajectories, score=0.9, compute_embeddings=None, **columns):
    """Each trajectory maps a step index to an id and a point or box, or to None."""
    frames = {}
    for step, time in enumerate(TIMES):
        rows = [row for trajectory in trajectories if (row := trajectory(step))]
        frames[step] = {
            "ids": np.array([row[0] for row in rows], int),
            "places": np.reshape([row[1] for row in rows], (len(rows), -1 if rows else 2)),
            "time": np.full(len(rows), time),
            "score": np.full(len(rows), score),
            **{name: np.full(len(rows), value(step), float) for name, value in columns.items()},
        }
    tracks = Tracks.from_frames(frames)
    return refine_tracks(tracks, TIMES, 0.5, compute_embeddings and compute_embeddings(tracks))


def test_fragments_are_joined_and_the_gap_is_filled():
    tracks = refine_trajectories(
        [lambda s: None if s in (10, 11) else (1 + (s > 10), (0.6 * s, 0.1 * s))]
    )
    assert set(tracks.ids) == {1} and np.isnan(tracks.columns["score"]).sum() == 2
    np.testing.assert_allclose(tracks.places, np.outer(range(24), (0.6, 0.1)), atol=1e-9)
    np.testing.assert_allclose(tracks.columns["speed"], np.hypot(1.2, 0.2))


def test_an_id_switch_at_a_crossing_is_undone():
    tracks = refine_trajectories(
        [
            lambda s: (1 + (s > 12), (0.5 * s, 0.3 * (s - 12.4))),
            lambda s: (2 - (s > 12), (0.5 * s, -0.3 * (s - 12.4))),
        ]
    )
    for track_id in (1, 2):
        assert np.ptp(np.diff(tracks.places[tracks.ids == track_id, 1])) < 1e-9


def test_embeddings_distinguish_diverging_trajectories_from_crossing_ones():
    trajectories = [
        lambda s, side=side: (1 + (side * (s - 12.5) > 0), (0.4 * s, side * 0.1 * abs(s - 12.5)))
        for side in (1, -1)
    ]
    assert (
        len(
            set(
                (motion_only := refine_trajectories(trajectories)).ids[motion_only.places[:, 1] > 0]
            )
        )
        == 2
    )
    tracks = refine_trajectories(
        trajectories, compute_embeddings=lambda x: np.eye(2)[(x.places[:, 1] > 0).astype(int)]
    )
    assert len(set(tracks.ids)) == 2 and len(set(tracks.ids[tracks.places[:, 1] > 0])) == 1


def test_short_and_low_scoring_tracks_are_dropped():
    tracks = refine_trajectories(
        [lambda s: (1, (0.5 * s, 0)), lambda s: s in (8, 9) and (2, (3, 7))]
    )
    assert set(tracks.ids) == {1}
    assert not len(refine_trajectories([lambda s: (1, (0.5 * s, 0))], score=0.45).ids)


def test_early_headings_are_aligned_with_the_last_ones():
    tracks = refine_trajectories(
        [lambda s: (1, (0, 0, 30, 13))], heading=lambda s: 185 if s < 9 else 3
    )
    assert set(tracks.columns["heading"]) == {3, 5}


def test_an_exiting_car_is_not_linked_to_an_entering_one_in_the_next_lane():
    def get_car(step):
        return (1, (20 * step, 0, 30, 13)) if step < 12 else (2, (460 - 20 * step, 25, 30, 13))

    assert set(refine_trajectories([get_car], heading=lambda s: 180 * (s >= 12)).ids) == {1, 2}


def test_an_outlier_in_the_last_heading_does_not_reverse_a_track():
    cars = [lambda s, n=n: (n, (100 * n, 0, 30, 13)) for n in (1, 2)]
    tracks = refine_trajectories(cars, heading=lambda s: 185 if s < 23 else 3)
    assert set(tracks.columns["heading"]) == {183, 185}


@pytest.mark.parametrize("online", [False, True])
def test_velocities_equal_a_line_fitted_to_each_window(online):
    rng = np.random.default_rng(0)
    ids, times, positions = rng.integers(3, size=150), rng.uniform(0, 3, 150), rng.random((150, 2))
    for row, velocity in enumerate(estimate_velocities(ids, times, positions, online)):
        offsets_s = times - times[row]
        in_window = (
            (ids == ids[row]) & (offsets_s >= -1.05) & (offsets_s <= (0 if online else 1.05))
        )
        if in_window.sum() > 1:
            np.testing.assert_allclose(
                velocity, np.polyfit(times[in_window], positions[in_window], 1)[0], 1e-6
            )
        else:
            assert np.isnan(velocity).all()
