"""Scoring of other tools' files: classes, ignored rows, and the causes of low scores."""

import json

import pytest

from mvbev import score

HEADER = "frame,id,left,top,width,height,class\n"


def build_rows(template, frames=range(20), object_count=3):
    """Each object is 40 x 80 and moves 4 px per frame."""
    return "".join(
        template.format(
            frame=frame,
            frame1=frame + 1,
            step=step,
            id=index + 1,
            left=(left := 200 * index + 4 * frame),
            cx=left + 20,
            box=f"{left},50,40,80",
            name=["person", "car", "bus"][index],
        )
        + "\n"
        for step, frame in enumerate(frames)
        for index in range(object_count)
    )


MOT_ROW = "{frame1},{id},{box},1,-1,-1,-1"
CSV_ROW = "{frame},{id},{box},{name}"


@pytest.fixture
def run_score(tmp_path, capsys):
    def run_score(labels, tracks, *flags, label_name="labels.txt", track_name="tracks.txt"):
        paths = [tmp_path / label_name, tmp_path / track_name]
        for path, content in zip(paths, (labels, tracks), strict=True):
            files = content if isinstance(content, dict) else {"": content}
            for name, text in files.items():
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                (path / name).write_text(text)
        score.main([*map(str, paths), *flags])
        text = capsys.readouterr().out
        score.main([*map(str, paths), *flags, "--json"])
        return json.loads(capsys.readouterr().out) | {"text": text}

    return run_score


def test_each_class_is_scored_separately(run_score):
    tracks = HEADER + build_rows(CSV_ROW).replace("bus", "Car")
    result = run_score(HEADER + build_rows(CSV_ROW), tracks)
    counts = {name: (x["tp"], x["fp"], x["fn"]) for name, x in result["classes"].items()}
    assert counts == {"person": (20, 0, 0), "car": (20, 20, 0), "bus": (0, 0, 20)}
    assert result["overall"]["mota"] == pytest.approx(100 / 3)
    assert "class bus" in result["text"] and "diagnostics" not in result


@pytest.mark.parametrize("tracks", [MOT_ROW, "{frame1},1,{box},0.9,{id},-1,-1"])
def test_labels_with_other_classes_than_pedestrians(run_score, tracks):
    result = run_score(build_rows("{frame1},{id},{box},1,{id},1.0"), build_rows(tracks))
    assert (result["overall"]["idf1"], result["overall"]["gt"]) == (100, 3)


def test_ignored_regions_cover_a_box_together(run_score):
    regions = "1,9,0,300,100,100,0,0,0,0\n1,9,100,300,100,100,0,0,0,0\n"
    # The first box is 40% inside each region, and the second is 40% inside one.
    extra_rows = "1,7,80,360,40,50,0.9,4,-1,-1\n1,8,184,300,40,50,0.9,4,-1,-1\n"
    labels = build_rows("{frame1},{id},{box},1,4,0,0") + regions
    overall = run_score(labels, build_rows("{frame1},{id},{box},0.9,4,-1,-1") + extra_rows)[
        "overall"
    ]
    assert (overall["tp"], overall["fp"], overall["fn"]) == (60, 1, 0)


@pytest.mark.parametrize("label_box", ["-1,-1,-1,-1", "{box}"])
def test_world_coordinates_are_scored_as_points(run_score, label_box):
    labels = build_rows("{frame1},{id}," + label_box + ",1,{left},2,0")
    overall = run_score(labels, build_rows("{frame1},{id},-1,-1,-1,-1,1,{left},2.25,0"))["overall"]
    assert (overall["mota"], overall["mean_distance"]) == pytest.approx((100, 0.25))


@pytest.mark.parametrize(
    ("label_name", "track_name", "false_positive_count"),
    [
        ("MOT20-01/gt/gt.txt", "ours.txt", 0),
        ("MOT20-01.txt", "ours.txt", 0),
        ("MOT17-02/gt/gt.txt", "trained_on_MOT20.txt", 1),
    ],
)
def test_mot20_rule_follows_the_labels(run_score, label_name, track_name, false_positive_count):
    rows = "1,1,5,5,9,9,1,1,1\n1,2,50,5,9,9,0,6,1\n"
    result = run_score(rows, rows, label_name=label_name, track_name=track_name)
    assert result["overall"]["fp"] == false_positive_count


def test_rows_in_unlisted_frames_are_counted(run_score):
    result = run_score(HEADER + build_rows(CSV_ROW, range(5)), HEADER + build_rows(CSV_ROW))
    assert (result["overall"]["mota"], result["overall"]["unlisted_rows"]) == (100, 45)
    assert "45 predicted rows" in result["text"]


@pytest.mark.parametrize(
    ("tracks", "cause"),
    [
        (HEADER + build_rows("{frame1},{id},{box}"), "-1 added"),
        (build_rows("{frame},{id},{box}"), "+1 added"),
        (build_rows(MOT_ROW, range(0, 20, 4)), "4 frames apart"),
        (HEADER + build_rows("{step},{id},{box}", range(0, 20, 2)), "multiplied by 2"),
        (build_rows(MOT_ROW, range(10)), "30 labels are before the first or after the last"),
        (build_rows(MOT_ROW, range(40)), "60 predicted rows are before the first or after"),
        (build_rows("{frame1},{id},{cx},90,40,80"), "box centres"),
        (build_rows("{frame1},{id},{left},900,40,80"), "almost no prediction"),
    ],
    ids=lambda value: value[:20],
)
def test_diagnostic_names_the_cause_of_a_low_score(run_score, tracks, cause):
    assert cause in " ".join(run_score(build_rows(MOT_ROW), tracks)["diagnostics"])


def test_imprecise_tracks_cause_no_diagnostic(run_score):
    tracks = build_rows("{frame1},{id},{left},60,44,80", object_count=2)
    assert "diagnostics" not in run_score(build_rows(MOT_ROW), tracks)


@pytest.mark.parametrize(
    ("tracks", "message"),
    [("1,1,50,50,-40,80\n", "width=-40"), ("1,1,200,50,240,130\n", "corner")],
)
def test_invalid_box_sizes_are_rejected(run_score, tracks, message):
    with pytest.raises(SystemExit, match=message):
        run_score(build_rows(MOT_ROW), tracks)


def test_normalized_boxes_need_the_image_size_only_against_pixels(run_score):
    tracks = {"clip_2.txt": "0 0.5 0.5 0.1 0.2 0.9 4\n"}
    with pytest.raises(SystemExit, match="--image_size"):
        run_score("2,1,90,40,20,20\n", tracks, track_name="run")
    result = run_score("2,1,90,40,20,20\n", tracks, "--image_size=200x100", track_name="run")
    assert result["overall"]["motp"] == pytest.approx(100)
    line = "0 0.5 0.5 0.1 0.2\n"
    labels, tracks = {"a.txt": line, "b.txt": line}, {"b.txt": line}
    overall = run_score(labels, tracks, label_name="x", track_name="y")["overall"]
    assert (overall["tp"], overall["fp"], overall["fn"]) == (1, 0, 1)
