import numpy as np

from mvbev.records import CLASS_INDEX, Detections, Tracks
from mvbev.tracking.likelihood import LikelihoodAssociation
from mvbev.tracking.options import TrackerOptions
from mvbev.tracking.tracker import Tracker
from mvbev.tracking.windows import WindowedRefiner


def refine_in_windows(steps, window_row_count):
    options = TrackerOptions.from_dict({"refinement": {"window_row_count": window_row_count}})
    tracker, refiner = Tracker(LikelihoodAssociation()), WindowedRefiner(0.5, options)
    chunks = [refiner.add_step(n, n / 2, tracker.update(n / 2, x)) for n, x in enumerate(steps)]
    return [chunk for chunk in chunks if chunk] + [refiner.finish()]


def simulate_lanes(seed, step_count=300):
    """One person a lane, each with a random start, duration, missed steps and noisy class."""
    rng, lane_count = np.random.default_rng(seed), 12
    starts, durations = rng.integers(0, 200, lane_count), rng.integers(20, 150, lane_count)
    for step in range(step_count):
        is_present = (step >= starts) & (step < starts + durations)
        lanes = np.flatnonzero(is_present & (rng.random(lane_count) > 0.1))
        positions = np.c_[0.5 * (step - starts[lanes]), 10.0 * lanes]
        classes = np.where(rng.random(len(lanes)) < 0.1, 2, lanes % 2)
        yield Detections(positions, np.full(len(lanes), 0.9), positions[:, :0])._replace(
            class_indices=classes
        )


def test_windows_give_the_rows_of_one_window():
    steps = list(simulate_lanes(0))
    (expected,), chunks = refine_in_windows(steps, 100_000), refine_in_windows(steps, 1)
    tracks = Tracks.concatenate(chunks)
    assert len(chunks) > 5 and tracks.listed_frames.tolist() == list(range(300))
    expected, tracks = (x.where(np.lexsort((x.places[:, 1], x.frames))) for x in (expected, tracks))
    np.testing.assert_array_equal(tracks.frames, expected.frames)
    np.testing.assert_array_equal(tracks.ids, expected.ids)
    np.testing.assert_allclose(tracks.places, expected.places)
    for name in ("speed", "score", CLASS_INDEX):
        np.testing.assert_allclose(tracks.columns[name], expected.columns[name])
