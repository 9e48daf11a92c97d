"""The accuracy metrics that no training run prints.

python -m benchmarks.accuracy DATA GROUP ...

DATA holds the datasets and `scored`. The commands write to runs/accuracy.
"""

import argparse
import dataclasses
import itertools
import logging
from pathlib import Path

import cv2
import numpy as np

from benchmarks.flight import make_axes
from benchmarks.footage import ensure_terrace_model
from benchmarks.scenes import sample_floor_points, write_scene, write_yaml
from mvbev import api, label, track
from mvbev.datasets import multi_camera
from mvbev.datasets.kit_ais import read_kit_ais
from mvbev.geometry.boxes import get_centres, make_boxes
from mvbev.metrics import scores
from mvbev.pipeline.tracking import track_detections
from mvbev.readers.images import decode_image, encode_image
from mvbev.readers.track_files import read_tracks, write_tracks
from mvbev.records import Tracks
from mvbev.scenes.datasets import MODEL_GSD
from mvbev.zero_shot import fusion
from mvbev.zero_shot.options import FusionOptions
from mvbev.zero_shot.person_detector import PersonDetector

OUTPUT_DIRECTORY, DETECTOR = Path("runs/accuracy"), "facebook/detr-resnet-50"
FUSION_THRESHOLD = FusionOptions.threshold


def print_metrics(name: str, *pairs: tuple[Tracks, Tracks]) -> None:
    """Prints the metrics over all `pairs` of labels and predictions."""
    counts = [scores.count_detections(*pair) | scores.count_tracks(*pair) for pair in pairs]
    metrics = scores.summarise_counts({str(n): x for n, x in enumerate(counts)})["overall"]
    keys = [key for key in ("moda", "mota", "idf1", "id_switches") if metrics[key] is not None]
    print(f"{name}: {', '.join(f'{key} {round(metrics[key], 1)}' for key in keys)}", flush=True)


def run_track_command(*flags: object) -> Tracks:
    track.main([*map(str, flags), f"--out={OUTPUT_DIRECTORY / 'tracks'}"])
    return read_tracks(OUTPUT_DIRECTORY / "tracks/tracks.csv")


def load_kit_ais_test_shots(data_directory: Path) -> dict[str, list[api.Shot]]:
    shots = [x for x in read_kit_ais(data_directory / "kit_ais").shots if x.split == "test"]
    return {a.sequence: [b for b in shots if b.sequence == a.sequence] for a in shots}


def evaluate_tracker(data_directory: Path) -> None:
    """Tracks rows without ids, shuffled within each frame, at two frames a second."""
    rng, path = np.random.default_rng(0), OUTPUT_DIRECTORY / "rows.csv"

    def track_rows(rows: Tracks, *flags: str) -> Tracks:
        write_tracks(path, rows.where(rng.permutation(len(rows.ids))), with_ids=False)
        return run_track_command(f"--detections={path}", "--fps=2", *flags)

    sequence_labels = [
        Tracks.from_frames(
            {s.frame: {"ids": s.labels.ids, "places": s.labels.boxes} for s in shots}
        )
        for shots in load_kit_ais_test_shots(data_directory).values()
    ]
    cases = {"KIT AIS's test boxes": [[labels, labels] for labels in sequence_labels]} | {
        name: [[read_tracks(data_directory / f"scored/{name}/{x}.csv") for x in ("labels", stem)]]
        for name, stem in (("multiviewx_tracktacular", "tracks"), ("wildtrack_mvdet", "detections"))
    }
    for (name, pairs), flags in itertools.product(cases.items(), (["--online"], [])):
        results = [(labels, track_rows(rows, *flags)) for labels, rows in pairs]
        print_metrics(f"{name}, {'online' if flags else 'refined'}", *results)


def evaluate_transformed_world(data_directory: Path) -> None:
    """Detects in the rotated area's bounding rectangle, and scores inside the rotated area."""
    model = api.load_model(ensure_terrace_model(data_directory))
    sequences, area = api.load_test_split("multiview:terrace", data_directory / "terrace")
    steps = list(sequences["terrace"])
    labels = Tracks.from_frames({step.frame: step.labels.rows() for step in steps if step.labels})
    for angle, shift in ((0, np.zeros(2)), (37, np.array([80, -60]))):
        rotation = make_axes(angle).T
        corners = np.array([(x, y) for x in area.x for y in area.y]) @ rotation.T + shift
        bounds = api.Area(*zip(corners.min(0), corners.max(0), strict=True))
        cameras = tuple(x.rotate_world(rotation).shift_origin(-shift) for x in steps[0].cameras)
        results = api.LiveTracker(model, bounds).run(
            dataclasses.replace(step, cameras=cameras) for step in steps
        )
        tracks = Tracks.from_frames({step.frame: tracked.rows() for step, _, tracked in results})
        tracks = dataclasses.replace(tracks, places=(tracks.places - shift) @ rotation)
        print_metrics(f"rotated by {angle}°", (labels, tracks.where(area.contains(tracks.places))))


def write_terrace_scene(data_directory: Path, split: str) -> tuple[Path, dict, api.Recording]:
    """Writes `split` as four MP4s and a scene in cm, with the cameras reordered."""
    terrace = multi_camera.read_terrace(data_directory / "terrace")
    directory = OUTPUT_DIRECTORY / f"terrace_{split}"
    scene = write_scene(terrace, terrace.frames(split), directory, fps=3, unit="cm")
    scene["cameras"] = [scene["cameras"][view] for view in (2, 0, 3, 1)]
    return directory, write_yaml(scene, directory / "scene.yaml"), terrace


def print_scene_metrics(name: str, path: Path, *flags: str) -> None:
    print_metrics(
        name, (read_tracks(path.with_name("labels.csv")), run_track_command(path, *flags))
    )


def evaluate_camera_videos(data_directory: Path) -> None:
    directory, scene, terrace = write_terrace_scene(data_directory, "test")
    flags = f"--model={ensure_terrace_model(data_directory)}", "--online"
    print_scene_metrics("as videos", directory / "scene.yaml", *flags)
    rng = np.random.default_rng(0)
    cameras = [
        {
            "name": str(number),
            "source": f"camera{number}.mp4",
            "floor_points": sample_floor_points(camera, terrace.area, rng, 100),
        }
        for number, camera in enumerate(terrace.cameras, 1)
    ]
    write_yaml(scene | {"cameras": cameras}, directory / "points.yaml")
    print_scene_metrics("with floor points", directory / "points.yaml", *flags)


def evaluate_zero_shot(data_directory: Path) -> None:
    print_scene_metrics("zero-shot", write_terrace_scene(data_directory, "test")[0] / "scene.yaml")


def evaluate_model_labelled_training(data_directory: Path) -> None:
    """Trains on zero-shot labels. The ground truth is used only for the test scene."""
    (train_directory, scene, _), (test_directory, test_scene, _) = (
        write_terrace_scene(data_directory, split) for split in ("train", "test")
    )
    write_yaml(test_scene | {"labels": "labels.csv"}, test_path := test_directory / "labelled.yaml")
    write_yaml(scene | {"labels": "model_labels.csv"}, path := train_directory / "scene.yaml")
    if not (labels_path := train_directory / "model_labels.csv").exists():
        label.main([str(path), f"--out={labels_path}"])
    workdir = OUTPUT_DIRECTORY / "student"
    print(api.train("multiview:scene", {"test_scene": test_path}, data=path, workdir=workdir))


def fuse_frames(rig: tuple, area: api.Area, boxes_by_frame: dict[int, list]) -> Tracks:
    fuse_boxes = fusion.Fusion(rig, area)
    return Tracks.from_frames({n: fuse_boxes(boxes).rows() for n, boxes in boxes_by_frame.items()})


def select_confident(detections: Tracks) -> Tracks:
    return detections.where(detections.columns["score"] >= FUSION_THRESHOLD)


def perturb_boxes(boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Drops 20% of `boxes`, and adds noise to each edge with a std of 5% of the box's size."""
    boxes = boxes[np.isfinite(boxes[:, 0]) & (rng.random(len(boxes)) > 0.2)]
    top_left, bottom_right = (
        x + rng.normal(0, 0.05 * boxes[:, 2:]) for x in (boxes[:, :2], boxes[:, :2] + boxes[:, 2:])
    )
    return np.c_[top_left, bottom_right - top_left, np.ones(len(boxes))]


def evaluate_box_fusion(data_directory: Path) -> None:
    """Scores zero-shot fusion step by step, without the tracker except where it says so."""
    rig, people = multi_camera.read_wildtrack_annotations(data_directory / "wildtrack")
    frames = [frame for frame in people if frame >= multi_camera.WILDTRACK_FIRST_TEST_FRAME]
    labels, results = Tracks.from_frames({frame: people[frame].rows() for frame in frames}), []
    for rng in map(np.random.default_rng, range(3)):
        boxes = {n: [perturb_boxes(x, rng) for x in people[n].boxes.swapaxes(0, 1)] for n in frames}
        results.append(fuse_frames(rig, multi_camera.WILDTRACK_AREA, boxes))
    print_metrics("WILDTRACK, 3 seeds", *((labels, select_confident(x)) for x in results))
    arguments = np.array(frames), np.divide(frames, multi_camera.WILDTRACK_FPS), FUSION_THRESHOLD
    print_metrics(
        "as refined tracks", *((labels, track_detections(x, *arguments)) for x in results)
    )

    multiviewx = multi_camera.read_multiviewx(data_directory / "multiviewx")
    detectors = [PersonDetector(DETECTOR, camera, multiviewx.area) for camera in multiviewx.cameras]
    boxes = {
        frame: [
            detector(decode_image(x, frame))
            for detector, x in zip(detectors, multiviewx.encoded_images(frame), strict=True)
        ]
        for frame in multiviewx.labels
    }
    labels = Tracks.from_frames({frame: x.rows() for frame, x in multiviewx.labels.items()})
    detections = fuse_frames(multiviewx.cameras, multiviewx.area, boxes)
    print_metrics("MultiviewX", (labels, select_confident(detections)))


def evaluate_packaged_weights(data_directory: Path) -> None:
    """Runs `mvbev.track` on directories of frames, and scores axis-aligned boxes."""
    for name, quarter_turn_count, zoom in (
        ("unchanged", 0, 1),
        ("rotated by 90 degrees", 1, 1),
        ("upscaled 3x", 0, 3),
    ):
        results = []
        for sequence, shots in load_kit_ais_test_shots(data_directory).items():
            (directory := OUTPUT_DIRECTORY / "frames" / sequence).mkdir(parents=True, exist_ok=True)
            rows = {}
            for number, shot in enumerate(shots):
                image = decode_image(shot.encoded_image(), sequence)
                centres, sizes = get_centres(shot.labels.boxes) + 0.5, shot.labels.boxes[:, 2:]
                if quarter_turn_count:
                    centres, sizes = (
                        np.c_[centres[:, 1], image.shape[1] - centres[:, 0]],
                        sizes[:, ::-1],
                    )
                image = cv2.resize(
                    np.rot90(image, quarter_turn_count),
                    None,
                    fx=zoom,
                    fy=zoom,
                    interpolation=cv2.INTER_CUBIC,
                )
                (directory / f"{number}.jpg").write_bytes(encode_image(image, ".jpg"))
                rows[number] = {
                    "ids": shot.labels.ids,
                    "places": make_boxes(zoom * centres - 0.5, zoom * sizes),
                }
            predictions = run_track_command(
                directory, "--fps=2", f"--gsd={MODEL_GSD / zoom}", "--online"
            )
            results.append((Tracks.from_frames(rows), predictions))
        print_metrics(f"packaged weights, frames {name}", *results)
        results = [(x, y.where(y.columns["class"] != "two-wheeler")) for x, y in results]
        print_metrics("the same without two-wheelers, which KIT AIS does not label", *results)


if __name__ == "__main__":
    groups = {
        "tracker": evaluate_tracker,
        "world": evaluate_transformed_world,
        "cameras": evaluate_camera_videos,
        "teacher": evaluate_zero_shot,
        "student": evaluate_model_labelled_training,
        "fused": evaluate_box_fusion,
        "packaged": evaluate_packaged_weights,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("groups", nargs="+", choices=groups)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for group in args.groups:
        groups[group](args.data)
