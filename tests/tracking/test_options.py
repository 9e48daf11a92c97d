import contextlib
import dataclasses
import functools
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from mvbev import tracking
from mvbev.errors import InputError
from mvbev.geometry.boxes import make_boxes
from mvbev.geometry.grid import Area
from mvbev.geometry.oriented import make_unit_vectors
from mvbev.records import Detections, Tracks
from mvbev.tracking.boxes import BoxAssociation
from mvbev.tracking.likelihood import LikelihoodAssociation
from mvbev.tracking.motion import normalize_rows
from mvbev.tracking.options import DEFAULT_OPTIONS, TrackerOptions
from mvbev.tracking.points import PointAssociation
from mvbev.tracking.tracker import Tracker
from mvbev.tracking.windows import WindowedRefiner


class Scene(NamedTuple):
    are_boxes: bool
    embedding_size: int = 0
    area: Area | None = None
    has_occlusions: bool = False
    step_s: float = 0.5

    @property
    def times(self):
        return self.step_s * np.arange(20 if self.step_s > 0.1 else 45)


SCENES = [
    Scene(True),
    Scene(False, area=Area((4, 8), (4, 8))),
    Scene(True, 8),
    Scene(False, 8, Area((-9, 21), (-9, 21))),
    Scene(False, 8, Area((0, 12), (0, 12)), has_occlusions=True),
    Scene(True, has_occlusions=True),
    Scene(True, has_occlusions=True, step_s=0.04),
]
OPTION_NAMES = [
    (group, key) for group, values in dataclasses.asdict(DEFAULT_OPTIONS).items() for key in values
]
FAST_OVERRIDES = {"refinement": {"round_count": 1}}
# These decide only in the longer or larger scenes of the other test files.
UNDECISIVE_KEYS = {
    "max_process_factor",
    "max_candidate_count",
    "exit_horizon_s",
    "reid_timeout_s",
    "max_reid_distance",
    "reid_distance_ratio",
    "reid_candidate_count",
    "max_overlap_distance",
    "max_box_fill_gap_s",
    "max_gap_s",
    "min_speed",
    "unknown_path_cost",
    "direction_std",
    "min_return_gap_s",
    "window_row_count",
}
# Other options under which these rarely decisive ones apply in a small scene.
PRECONDITIONS = {
    "embedding_rate_hz": {"association": {"appearance_weight": 1, "neutral_cosine": 1}},
    "first_pass_slack": {"refinement": {"min_duration_s": 4, "max_online_link_cost": 99}},
    "min_observation_count": {"refinement": {"min_duration_s": 4, "min_duration_ratio": 0}},
    "far_displacement": {"refinement": {"short_gap_step_count": 9, "far_score_ratio": 0}},
    "window_margin_s": {"refinement": {"window_row_count": 1}},
    "min_speed_hits": {"motion": {"box_speed_std": 0.1}},
    "min_point_displacement_m": {"refinement": {"min_point_observation_count": 1}},
    "far_score_ratio": {"refinement": {"far_displacement": 0.1}},
    "max_parked_speed": {
        "identity": {"parked_return_std": 1},
        "life_cycle": {"lost_track_timeout_s": 0.5},
    },
}


@functools.cache
def make_detections(scene):
    """A dense scene with misses, occlusions, weak scores, short tracks and noisy cues."""
    rng, steps, object_count = np.random.default_rng(0), [], 40
    directions = make_unit_vectors(headings := rng.choice([0.0, 40, 180], object_count))
    velocities = directions * rng.choice([0, 0.1, 0.5, 1.3], (object_count, 1))
    origins = rng.uniform(0, 12, (object_count, 2)) - 5 * velocities
    start_times = rng.uniform(-3, 8, object_count)
    end_times = start_times + rng.choice([1, 1.5, 3, 20], object_count)
    appearances = rng.normal(size=(object_count, scene.embedding_size))
    if scene.has_occlusions:
        start_times, end_times = start_times / 4 - 2, end_times + 5
        appearances[1::8] = appearances[::8]  # twins, of whom one starts after the other ends
        end_times[::8], start_times[1::8], end_times[1::8] = 3, 6, 20
    hidden_times = rng.uniform(2, 4, object_count) + [[0], [1]] * rng.uniform(0, 6, object_count)
    for time in scene.times:
        is_present = (start_times < time) & (time < end_times) & (rng.random(object_count) > 0.2)
        if scene.has_occlusions:
            is_present &= (
                (time < hidden_times[0])
                | (time > hidden_times[1])
                | (np.arange(object_count) % 8 < 3)
            )
        count = len(rows := np.flatnonzero(is_present))
        centres = (origins + time * velocities)[rows] + rng.normal(0, 0.1, (count, 2))
        noise_std = 0.2 if scene.has_occlusions else 0.5
        embeddings = appearances[rows] + rng.normal(0, noise_std, (count, scene.embedding_size))
        detections = Detections(centres, rng.uniform(0.3, 0.9, count), normalize_rows(embeddings))
        if scene.are_boxes:
            sizes = (30, 13) * rng.lognormal(0, 0.08, (count, 2))
            shake = 4 * np.sin(9 * time) * (scene.step_s < 0.1)
            detections = detections._replace(places=make_boxes(20 * centres + shake, sizes))
        if scene.are_boxes and scene.step_s > 0.1:
            detections = detections._replace(
                shapes=np.c_[(headings[rows] + 180 * (rng.random(count) < 0.3)) % 360, sizes],
                front_logits=rng.uniform(0, 6, count),
                camera_motion=np.eye(2, 3),
                class_indices=(rng.random(count) < 0.1).astype(int),
            )
        elif scene.has_occlusions and not scene.are_boxes:
            detections = detections._replace(
                heights=1.6 + 0.1 * (rows % 3) + rng.normal(0, 0.03, count),
                position_covariances=np.tile(np.diag([0.001, 0.004]), (count, 1, 1)),
                tracklet_ids=rows // 2,
            )
        steps.append(detections)
    return steps


@functools.cache
def track_scene(strategy_name, scene, options):
    """Returns each step's online tracks."""
    tracker = Tracker(
        {
            "likelihood": LikelihoodAssociation(0.5, scene.area, options),
            "paper_points": PointAssociation(options),
            "paper_boxes": BoxAssociation(0, lambda histories: histories[:, :1, :4], 2, options),
        }[strategy_name]
    )
    return list(map(tracker.update, scene.times, make_detections(scene)))


@functools.cache
def compute_output(stage, scene, options):
    """Runs only `stage`: refinement, or an association strategy."""
    if stage == "refinement":
        refiner, chunks = WindowedRefiner(0.6, options), []
        for frame, tracked in enumerate(track_scene("likelihood", scene, DEFAULT_OPTIONS)):
            if "heading" in tracked.columns:  # reverse every seventh heading
                headings = tracked.columns["heading"] + 180 * ((tracked.ids + frame) % 7 == 0)
                tracked = tracked._replace(columns=tracked.columns | {"heading": headings})
            chunks.append(refiner.add_step(frame, scene.times[frame], tracked))
        tracks = Tracks.concatenate([*filter(None, chunks), refiner.finish()])
    else:
        outputs = track_scene(stage, scene, options)
        tracks = Tracks.from_frames({index: output.rows() for index, output in enumerate(outputs)})
    return np.column_stack([tracks.ids, tracks.places, *tracks.columns.values()])


def make_variants(group, key, overrides):
    """Yields options in which `key` is scaled by each factor that gives a valid value."""
    default = np.array(getattr(getattr(DEFAULT_OPTIONS, group), key))
    for factor in (4, 0.01, 2, 10):
        value = (factor * default).astype(default.dtype).tolist() or 1
        with contextlib.suppress(InputError):
            yield TrackerOptions.from_dict(
                overrides | {group: overrides.get(group, {}) | {key: value}}
            )


def test_each_option_is_read():
    source = "".join(x.read_text() for x in Path(tracking.__file__).parent.glob("*.py"))
    assert [key for key in UNDECISIVE_KEYS if f".{key}" not in source] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "key"),
    [
        x
        for x in OPTION_NAMES
        if x[1] not in UNDECISIVE_KEYS | {"weak_score_ratio"} or x[0] == "headings"
    ],
)  # the caller applies `weak_score_ratio`, to the detections' scores
def test_each_option_changes_the_output(group, key):
    overrides = FAST_OVERRIDES | PRECONDITIONS.get(key, {})
    baseline = TrackerOptions.from_dict(overrides)
    is_offline = group in ("refinement", "paths") or ("reid_" in key and group == "identity")
    stage = group if group.startswith("paper") else "refinement" if is_offline else "likelihood"
    scenes = [x for x in SCENES if stage != f"paper_{'points' if x.are_boxes else 'boxes'}"]
    scenes.sort(key=lambda scene: scene.has_occlusions != (group in ("identity", "paths")))
    assert any(
        not np.array_equal(
            compute_output(stage, scene, options),
            compute_output(stage, scene, baseline),
            equal_nan=True,
        )
        for options in make_variants(group, key, overrides)
        for scene in scenes
    )


def test_overrides_are_sparse_and_may_be_text():
    options = TrackerOptions.from_dict({"life_cycle": {"min_coast_hits": "3", "max_evidence": 2}})
    life_cycle = dataclasses.replace(DEFAULT_OPTIONS.life_cycle, min_coast_hits=3, max_evidence=2)
    assert options == TrackerOptions(life_cycle=life_cycle)


def test_defaults_pass_validation():
    assert TrackerOptions.from_dict(dataclasses.asdict(DEFAULT_OPTIONS)) == DEFAULT_OPTIONS


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"lifecycle": {}}, "lifecycle is not an option.*life_cycle"),
        ({"life_cycle": 3}, "life_cycle=3 "),
        ({"life_cycle": {"timeout": 3}}, "life_cycle.timeout is not.*lost_track_timeout_s"),
        ({"life_cycle": {"min_coast_hits": 2.5}}, "life_cycle.min_coast_hits=2.5 .*integer"),
        ({"association": {"gate_std": "wide"}}, "association.gate_std=wide .*number"),
        ({"association": {"gate_std": True}}, "association.gate_std=True .*number"),
        ({"association": {"gate_std": 0}}, "association.gate_std=0 .*greater than 0"),
        ({"association": {"gate_std": "1e200"}}, "association.gate_std=1e200 .*less than"),
        ({"association": {"neutral_cosine": 1.5}}, "association.neutral_cosine=1.5 .*less than"),
        ({"association": {"gate_std": "inf"}}, "association.gate_std=inf .*finite"),
        ({"association": {"max_box_cost": np.nan}}, "association.max_box_cost=nan .*finite"),
        ({"fusion": {"threshold": 0.4}}, "fusion is not an option"),
    ],
)
def test_invalid_overrides_raise_an_error_that_names_the_key(overrides, expected):
    with pytest.raises(InputError, match=f"^tracker_options.{expected}"):
        TrackerOptions.from_dict(overrides)


def test_empty_overrides_do_not_import_pydantic():
    program = (
        "import sys; from mvbev.tracking.options import TrackerOptions; "
        "TrackerOptions.from_dict({}); sys.exit('pydantic' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
