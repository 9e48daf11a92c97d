"""Agreement with TrackEval and motmetrics on random tracks."""

import motmetrics
import numpy as np
import pytest
import trackeval
from scipy.spatial.distance import cdist

from mvbev.metrics import scores
from mvbev.records import Tracks

FRAME_COUNT = 25
compute_box_ious = trackeval.datasets.MotChallenge2DBox._calculate_box_ious


def make_random_tracks(seed, are_boxes, spread):
    """Returns labels, and noisy tracks with misses, switches, false positives and empty frames."""
    rng = np.random.default_rng(seed)
    trajectories = rng.uniform(0, spread, (6, 2)) + rng.normal(0, 0.15, (FRAME_COUNT, 6, 2)).cumsum(
        0
    )
    if are_boxes:
        trajectories = np.concatenate(
            [trajectories, np.broadcast_to(rng.uniform(2, 4, (6, 2)), trajectories.shape)], -1
        )
    labels, tracks, ids, recalls = {}, {}, np.arange(6) * 3, rng.uniform(0, 1.4, 6)
    for frame, coordinates in enumerate(trajectories):
        ids = np.where(rng.random(6) < 0.06, 100 + 6 * frame + np.arange(6), ids)
        ids[:2] = ids[:2] if rng.random() < 0.9 else ids[1::-1]
        is_labelled = (rng.random(6) < 0.9) & (rng.random() < 0.9 or frame == 0)
        is_detected = (rng.random(6) < recalls) & (rng.random() < 0.9) & (seed % 10 > 0)
        noisy = coordinates + rng.normal(0, 0.3, coordinates.shape)
        labels[frame] = {
            "ids": np.flatnonzero(is_labelled) + 10,
            "places": coordinates[is_labelled],
        }
        tracks[frame] = {"ids": ids[is_detected], "places": noisy[is_detected]}
    return Tracks.from_frames(labels), Tracks.from_frames(tracks)


def compute_counts(labels, tracks):
    return scores.count_detections(labels, tracks) | scores.count_tracks(labels, tracks)


def split_by_frame(tracks, values):
    return [values[tracks.frames == frame] for frame in range(FRAME_COUNT)]


def make_trackeval_input(labels, tracks):
    coordinates = zip(
        split_by_frame(labels, labels.places), split_by_frame(tracks, tracks.places), strict=True
    )
    data = {
        "num_timesteps": FRAME_COUNT,
        "similarity_scores": [
            compute_box_ious(a, b) if labels.are_boxes else (1 - cdist(a, b) / 2).clip(0)
            for a, b in coordinates
        ],
    }
    for name, rows in (("gt", labels), ("tracker", tracks)):
        ids, numbers = np.unique_inverse(rows.ids)
        data[f"{name}_ids"] = split_by_frame(rows, numbers)
        data |= {f"num_{name}_ids": len(ids), f"num_{name}_dets": len(numbers)}
    return data


@pytest.mark.parametrize("are_boxes", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_two_crowded_sequences_match_trackeval(seed, are_boxes):
    sequences = {
        name: make_random_tracks(2 * seed + name, are_boxes, spread=2.5) for name in (0, 1)
    }
    expected = {}
    for metric_class in (
        trackeval.metrics.CLEAR,
        trackeval.metrics.Identity,
        trackeval.metrics.HOTA,
    ):
        metric = metric_class({"PRINT_CONFIG": False})
        sequence_results = {
            n: metric.eval_sequence(make_trackeval_input(*pair)) for n, pair in sequences.items()
        }
        expected |= metric.combine_sequences(sequence_results)
    actual = scores.summarise_counts(
        {name: compute_counts(*pair) for name, pair in sequences.items()}
    )["overall"]
    names = {"fp": "CLR_FP", "fn": "CLR_FN", "id_switches": "IDSW", "fm": "Frag"}
    for name in (*names, "mt", "pt", "ml"):
        assert actual[name] == expected[names.get(name, name.upper())], name
    for name in ("mota", "idf1", "idp", "idr", "hota", *["motp"] * are_boxes):
        assert actual[name] == pytest.approx(100 * np.mean(expected[name.upper()])), name
    for name in ("DetA", "AssA", "LocA"):
        assert actual[name.lower()] == pytest.approx(100 * np.mean(expected[name])), name


def compute_motmetrics(labels, tracks, radius, names):
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    for frame in range(FRAME_COUNT):
        a, b = labels.where(labels.frames == frame), tracks.where(tracks.frames == frame)
        distances = (
            1 - compute_box_ious(a.places, b.places) if a.are_boxes else cdist(a.places, b.places)
        )
        accumulator.update(a.ids, b.ids, np.where(distances <= radius, distances, np.nan))
    return motmetrics.metrics.create().compute(accumulator, metrics=names).iloc[0].tolist()


@pytest.mark.parametrize("are_boxes", [False, True])
@pytest.mark.parametrize("seed", range(11))
def test_tracking_matches_motmetrics(seed, are_boxes):
    # In a crowd the two oracles differ from each other, on whether a match persists after a miss.
    labels, tracks = make_random_tracks(seed, are_boxes, spread=200)
    actual = scores.compute_metrics(compute_counts(labels, tracks))
    names = ["mota", "idf1", "num_switches", "num_false_positives", "num_misses", "motp"]
    *expected, distance = compute_motmetrics(labels, tracks, 0.5 if are_boxes else 1, names)
    values = [
        actual["mota"] / 100,
        actual["idf1"] / 100,
        actual["id_switches"],
        actual["fp"],
        actual["fn"],
    ]
    assert values == pytest.approx(expected)
    if not actual["tp"]:
        assert actual["motp"] is None and np.isnan(distance)
    else:
        assert actual["motp"] == pytest.approx(100 * (1 - distance))


@pytest.mark.parametrize("are_boxes", [False, True])
@pytest.mark.parametrize("seed", range(1, 9))
def test_crowded_detection_matches_motmetrics(seed, are_boxes):
    labels, tracks = make_random_tracks(seed, are_boxes, spread=1)
    actual = scores.compute_metrics(compute_counts(labels, tracks))
    # With a new id in every row, motmetrics has no history, and MOTA is MODA.
    rows = [Tracks(x.frames, np.arange(len(x.ids)), x.places, None) for x in (labels, tracks)]
    *expected, distance = compute_motmetrics(*rows, 0.5, ["mota", "precision", "recall", "motp"])
    expected.append(1 - distance / (1 if are_boxes else 0.5))
    values = [actual[name] / 100 for name in ("moda", "precision", "recall", "modp")]
    assert values == pytest.approx(expected)
