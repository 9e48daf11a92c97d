"""Each format is written here from one table of boxes, and must read back as that table."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from benchmarks.scenes import write_mp4
from mvbev.diagnostics import collect_diagnostics
from mvbev.errors import InputError
from mvbev.readers.track_files import read_detections, read_tracks, write_motchallenge, write_tracks
from mvbev.readers.yolo import read_yolo
from mvbev.records import Tracks
from mvbev.scenes.datasets import read_aerial_scene

IMAGE_SIZE = (800, 400)
FIELDS = ("frame", "id", "left", "top", "w", "h", "score", "cls", "name")
ROWS = [
    dict(zip(FIELDS, values, strict=True))
    for values in [
        (0, 1, 100, 50, 40, 80, 0.9, 0, "person"),
        (0, 2, 300, 200, 120, 60, 0.5, 2, "car"),
        (1, 1, 104, 50, 40, 80, 0.8, 0, "person"),
        (11, 2, 320, 210, 120, 60, 0.6, 2, "car"),
    ]
]
for row in ROWS:
    row |= {"x2": row["left"] + row["w"], "y2": row["top"] + row["h"], "frame1": row["frame"] + 1}
    row |= {"cx": row["left"] + row["w"] / 2, "cy": row["top"] + row["h"] / 2}
    row |= {f"n{key}": row[key] / IMAGE_SIZE[0] for key in ("left", "x2", "cx", "w")}
    row |= {f"n{key}": row[key] / IMAGE_SIZE[1] for key in ("top", "y2", "cy", "h")}
YOLO_BOX = "{cls} {ncx} {ncy} {nw} {nh}"
YOLO_POLYGON = "{cls} {nleft} {ntop} {nx2} {ntop} {nx2} {ny2} {nleft} {ny2}"


def get_column(name):
    return [row[name] for row in ROWS]


def write_file(directory, text):
    (path := directory / "rows.txt").write_text(text)
    return path


def format_rows(template, rows=ROWS):
    return "".join(template.format(**row) + "\n" for row in rows)


def select_frame_rows(frame):
    return [row for row in ROWS if row["frame"] == frame]


def assert_rows_match(path, class_field, has_scores=True, has_ids=True):
    tracks, detections = read_tracks(path, (), IMAGE_SIZE), read_detections(path, IMAGE_SIZE)
    for rows in (tracks, detections):
        assert rows.frames.tolist() == get_column("frame")
        np.testing.assert_allclose(rows.places.T, [get_column(key) for key in FIELDS[2:6]])
        classes = rows.columns["class"].tolist() if "class" in rows.columns else None
        assert classes == (class_field and list(map(str, get_column(class_field))))
    assert tracks.ids.tolist() == (get_column("id") if has_ids else [-1] * 4)
    assert detections.columns["score"].tolist() == (get_column("score") if has_scores else [1] * 4)


@pytest.mark.parametrize(
    ("header", "template", "class_field"),
    [
        (
            "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z",
            "{frame1},{id},{left},{top},{w},{h},{score},-1,-1,-1",
            None,
        ),
        (
            "x_min,y_min,x_max,y_max,class_id,confidence,tracker_id,class_name,frame",
            "{left},{top},{x2},{y2},{cls},{score},{id},{name},{frame}",
            "name",
        ),
        (
            "frameIndex;Track ID;xmin;ymin;xmax;ymax;confidence;class;name",
            "{frame};{id};{left};{top};{x2};{y2};{score};{cls};{name}",
            "name",
        ),
        (
            "# frame id x1 y1 x2 y2 score cls",
            "{frame} {id} {left} {top} {x2} {y2} {score} {cls}.0",
            "cls",
        ),
        ("frame,id,x,y,w,h,conf", "{frame},{id},{left},{top},{w},{h},{score}", None),
        ("frame,id,x_center,y_center,w,h,conf", "{frame},{id},{ncx},{ncy},{nw},{nh},{score}", None),
        ("", "{frame1},{id},{left},{top},{w},{h},{score},{cls}", "cls"),
        ("", "{frame1},{id},{left},{top},{w},{h},{score},{cls},-1,-1", "cls"),
        # geo-trax, with and without stabilization
        ("", "{frame},{id},{cx},{cy},{w},{h},9,9,{w},{h},{cls},{score},nan,nan", "cls"),
        ("", "{frame},{id},{cx},{cy},{w},{h},{cls},{score},44,18", "cls"),
    ],
)
def test_delimited_formats(tmp_path, header, template, class_field):
    assert_rows_match(write_file(tmp_path, f"{header}\n{format_rows(template)}"), class_field)


@pytest.mark.parametrize("box", [YOLO_BOX, YOLO_POLYGON])
@pytest.mark.parametrize("suffix", ["", " {score}", " {id}", " {score} {id}"])
def test_ultralytics_text_directory(tmp_path, box, suffix):
    for frame in (0, 1, 11):
        text = format_rows(box + suffix, select_frame_rows(frame))
        (tmp_path / f"cam2_{frame + 1}.txt").write_text(text)
    (tmp_path / "classes.txt").write_text("person\n")
    assert_rows_match(tmp_path, "cls", "score" in suffix, "id" in suffix)
    boxes = read_yolo(tmp_path / "cam2_1.txt", IMAGE_SIZE)[0].boxes
    np.testing.assert_allclose(boxes, [[99.5, 49.5, 40, 80], [299.5, 199.5, 120, 60]])


def test_per_image_files_take_the_frame_numbers_of_their_images(tmp_path):
    for stem in ("0500", "0502"):
        (tmp_path / f"{stem}.txt").write_text("0 .5 .5 .1 .1")
    numbers = {"0499": 0, "0500": 1, "0502": 3}
    assert read_detections(tmp_path, IMAGE_SIZE, numbers).frames.tolist() == [1, 3]
    (tmp_path / "other_1.txt").write_text("0 .5 .5 .1 .1")
    with pytest.raises(InputError, match="not one numbered sequence"):
        read_detections(tmp_path, IMAGE_SIZE)


def build_ultralytics_objects(index, **extra):
    return [
        {"name": row["name"], "class": row["cls"], "confidence": row["score"], **extra}
        | {"box": {"x1": row["left"], "y1": row["top"], "x2": row["x2"], "y2": row["y2"]}}
        | {"track_id": row["id"]}
        for row in select_frame_rows(index)
    ]


@pytest.mark.parametrize("layout", ["nested", "lines", "flat", "keyed", "wrapped", "directory"])
def test_ultralytics_json(tmp_path, layout):
    frames = [build_ultralytics_objects(frame) for frame in range(12)]
    documents = {
        "nested": [frames],
        "lines": frames,
        "flat": [[x for i in range(12) for x in build_ultralytics_objects(i, frame=i)]],
        "keyed": [{f"{i + 1:06}.jpg": objects for i, objects in enumerate(frames)}],
        "wrapped": [[{"frame": i, "detections": objects} for i, objects in enumerate(frames)]],
    }
    if layout == "directory":
        for i, objects in enumerate(frames):
            (tmp_path / f"frame_{i}.json").write_text(json.dumps(objects))
        assert_rows_match(tmp_path, "name")
        boxes = read_yolo(tmp_path / "frame_1.json", (400, 200), IMAGE_SIZE)[0].boxes
        np.testing.assert_allclose(boxes, [[51.5, 24.5, 20, 40]])
        assert read_yolo(tmp_path / "frame_2.json", IMAGE_SIZE)[0].boxes.shape == (0, 4)
    else:
        text = "\n".join(map(json.dumps, documents[layout]))
        assert_rows_match(write_file(tmp_path, text), "name")


@pytest.mark.parametrize("first_image_id", [0, 1])
def test_coco_results(tmp_path, first_image_id):
    results = [
        {"id": 7, "image_id": row["frame"] + first_image_id, "category_id": row["cls"]}
        | {"bbox": [row[key] for key in FIELDS[2:6]], "score": row["score"]}
        for row in ROWS
    ]
    path = write_file(tmp_path, json.dumps(results, indent=1))
    assert_rows_match(path, "cls", has_ids=False)
    images = [{"id": n, "file_name": f"images/{n}0.jpg"} for n in range(13)]
    path.write_text(json.dumps({"images": images, "annotations": results}))
    frame_numbers = {f"{n}0": 2 * (n - first_image_id) for n in range(13)}
    assert read_tracks(path, (), None, frame_numbers).frames.tolist() == [0, 0, 2, 22]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"image_id": 0, "bbox": [1, 2', "not valid JSON"),
        ('[{"image_id": 0, "bbox": [1, 2]}]', "`bbox` is"),
        ('[{"image_id": 0, "bbox": [1, 2, "a", 4]}]', "object 1: width is 'a'"),
        ('[{"bbox": [1, 2, 3, 4]}]', "no `frame` or `image_id`"),
        ('{"a": [1, 2]}', "neither COCO"),
        ("[]", "has no rows"),
        ("frame,left,top,width,height\n0,1,1,0,0", "line 2: 1 of 1 rows"),
        (
            "".join(f"{n},1,{90 * n},{50 + n},{90 * n + 40},{150 + n}\n" for n in range(12)),
            "corner",
        ),
    ],
)
def test_invalid_detections_are_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_detections(write_file(tmp_path, text))


def test_invalid_rows_are_skipped_and_ids_are_ignored(tmp_path):
    rows = ["0,a,1,1,5,5", "0,a,9,1,5,5", "1,a,1,1,5,0", "2,a,1,1,5,5", "3,a,1,1"]
    with collect_diagnostics() as diagnostics:
        path = write_file(tmp_path, "\n".join(["frame,id,left,top,width,height", *rows]))
        assert read_detections(path).frames.tolist() == [0, 0, 2]
    assert len(diagnostics) == 1 and "line 4: 2 of 5 rows" in str(diagnostics[0])


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([-1, -1, -1], [1, 1, 1]),
        ([0, 1, 0], [1, 1, 1]),
        ([0.25, -1, 0.75], [0.25, 0.5, 0.75]),
        ([-math.log(1.5), -math.log(9), -math.log(4)], [0.4, 0.1, 0.2]),
        ([-20, -20 * math.log(4)], [1 / (1 + math.e), 0.2]),
        ([-math.log(3), 0, math.log(3)], [0.25, 0.5, 0.75]),
        ([90, 0, 20], [90, 0, 20]),
    ],
)
def test_score_conventions(tmp_path, scores, expected):
    path = write_file(tmp_path, "".join(f"1,-1,5,5,9,9,{score},-1,-1,-1\n" for score in scores))
    assert read_detections(path).columns["score"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "header", ["x_cm,y_mm,time_ms", "X (cm),Y [mm],Timestamp in ms", "x,y,time\n-,cm,[mm],ms"]
)
def test_header_units_are_converted(tmp_path, header):
    rows = read_detections(write_file(tmp_path, f"frame,{header}\n0,150,2000,500"))
    assert [*rows.places[0], *rows.columns["time"]] == pytest.approx([1.5, 2, 0.5])


@pytest.mark.parametrize("header", ["lat,lon", "Latitude (deg),Longitude (deg)", "y_deg,x_deg"])
def test_degrees_are_projected_to_metres(tmp_path, header):
    rows = read_detections(write_file(tmp_path, f"frame,{header}\n0,60,9\n1,60.001,9.001"))
    # WGS 84 at 60 degrees north: 55,800 m per degree of longitude, and 111,412 m of latitude.
    assert np.diff(rows.places, axis=0)[0] == pytest.approx([55.8, 111.412], rel=1e-3)


@pytest.mark.parametrize("left", ["1,200.5", "1.200,5", "1\xa0200,5", "1200,5"])
def test_spreadsheet_numbers_without_a_header(tmp_path, left):
    other_cells = "\N{MINUS SIGN}2,5;40,5;80,5;0,5;-1;-1;"
    rows = read_detections(
        write_file(tmp_path, f"1;NA;{left};{other_cells}\n2;1;{left};{other_cells}-1")
    )
    assert rows.places.tolist() == [[1200.5, -2.5, 40.5, 80.5]] * 2


def test_class_names_round_trip_and_are_not_formulas(tmp_path):
    names = ["=1+1", 'a, "b"', "'=x", "'quoted", "", "vélo"]
    tracks = Tracks(np.arange(6), np.arange(6), np.ones((6, 2)), None, {"class": np.array(names)})
    write_tracks(tmp_path / "out.csv", tracks)
    assert ",'=1+1\n" in (tmp_path / "out.csv").read_text()
    assert read_tracks(tmp_path / "out.csv").columns["class"].tolist() == names


@pytest.mark.parametrize("write", [write_tracks, write_motchallenge])
def test_failed_write_keeps_the_previous_file(tmp_path, monkeypatch, write):
    def fail_replace(*_):
        raise OSError("disk error")

    path = write_file(tmp_path, "previous")
    monkeypatch.setattr(Path, "replace", fail_replace)
    with pytest.raises(OSError, match="disk error"):
        write(path, Tracks(np.zeros(1, int), np.zeros(1, int), np.ones((1, 4)), None))
    assert path.read_text() == "previous"


def test_empty_tracks_write_only_a_header(tmp_path):
    write_tracks(tmp_path / "out.csv", Tracks.from_frames({}))
    assert (tmp_path / "out.csv").read_text() == "frame,id,x,y\n"


def test_per_frame_files_label_a_video(tmp_path):
    write_mp4(tmp_path / "clip.mp4", [np.zeros((96, 128, 3), np.uint8)] * 10, 2)
    (tmp_path / "labels").mkdir()
    for number in range(1, 11):
        (tmp_path / f"labels/clip_{number}.txt").write_text(f"2 {number / 16} .5 .125 .25 .9 7")
    (tmp_path / "scene.yaml").write_text("{source: clip.mp4, gsd: 0.14, labels: labels}")
    shot = read_aerial_scene(tmp_path / "scene.yaml", 0.2).shots[3]
    assert (shot.frame, shot.time, shot.labels.ids.tolist()) == (3, 1.5, [7])
    np.testing.assert_allclose(shot.labels.boxes, [[24, 36, 16, 24]])
