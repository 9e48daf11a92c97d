import json
import subprocess
import sys

import numpy as np
import pytest
import trackeval

from mvbev import score
from mvbev.evaluation.scoring import score_files

TUD_METRICS = "mota idf1 hota motp fp fn id_switches fm mt pt ml motal far"
EXPECTED_METRICS = {
    "TUD-Campus/gt.txt test.txt": (
        TUD_METRICS,
        "52.65 55.77 39.14 72.3 13 150 7 7 1 6 1 54.3 0.18",
    ),
    "TUD-Stadtmitte/gt.txt test.txt": (
        TUD_METRICS,
        "56.40 64.46 39.78 65.4 45 452 7 6 5 4 1 56.9 0.25",
    ),
    "multiviewx_tracktacular/labels.csv tracks.csv": (
        "mota idf1 fp fn id_switches mean_distance hota",
        "90.29 79.99 18 78 49 0.1589 75.37",
    ),
    "wildtrack_mvdet/labels.csv detections.csv": ("tp fp fn moda modp", "904 62 48 88.445 75.605"),
}
LABELS = "frame,id,x,y\n0,1,0,0\n1,1,0,0\n"


@pytest.mark.parametrize("case", EXPECTED_METRICS)
def test_known_scores_of_real_trackers(real_data, case):
    labels, tracks = case.split()
    path = real_data / "scored" / labels
    metrics = score_files(path, path.with_name(tracks))["overall"]
    for name, text in zip(*map(str.split, EXPECTED_METRICS[case]), strict=True):
        assert f"{metrics[name]:.{len(text.partition('.')[2])}f}" == text, name


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


@pytest.fixture
def run_score(tmp_path, capsys):
    def run_score(labels, tracks, *flags):
        write_files(tmp_path, {"labels.csv": labels, "tracks.csv": tracks})
        score.main([str(tmp_path / "labels.csv"), str(tmp_path / "tracks.csv"), "--json", *flags])
        return json.loads(capsys.readouterr().out)["overall"]

    return run_score


def test_unlisted_frames_empty_frames_and_missing_ids(run_score):
    labels = "frame,id,x,y\n0,1,0,0\n1,,0,0\n2\n4,1,0,0\n"
    tracks = "frame,id,x,y\n0,5,0,0\n1,6,9,9\n2,5,0,0\n3,7,0,0\n4,5,0,0\n"
    metrics = run_score(labels, tracks)
    assert [metrics[f"detection_{name}"] for name in ("tp", "fp", "fn")] == [2, 2, 1]
    assert [metrics[name] for name in ("tp", "fp", "fn", "id_switches")] == [2, 1, 0, 0]
    assert metrics["far"] == pytest.approx(1 / 3)


def test_negative_frame_numbers_are_scored(run_score):
    rows = "frame,id,x,y\n-10,1,0,0\n-5,1,0,0\n0,1,0,0\n"
    metrics = run_score(rows, rows.replace("-5,1,0,0", "-5,,,"))
    assert [metrics[name] for name in ("tp", "fp", "fn", "unlisted_rows")] == [2, 0, 1, 0]


def test_each_radius_affects_only_its_metrics(run_score):
    tracks = "frame,id,x,y\n0,1,0.7,0\n1,1,0.7,0\n"
    default, swapped = (
        run_score(LABELS, tracks),
        run_score(LABELS, tracks, "--radius=1", "--track_radius=0.5"),
    )
    assert (default["moda"], default["mota"]) == (-100, 100)
    assert (swapped["moda"], swapped["mota"]) == (100, -100)
    assert default["hota"] == swapped["hota"] == pytest.approx(100 * 13 / 19)


def test_undefined_metrics_are_null(run_score):
    for empty_file in ("", "frame,id,x,y\n"):
        metrics = run_score(LABELS, empty_file)
        assert [metrics[name] for name in ("mota", "hota", "precision")] == [0, 0, None]
    assert run_score(LABELS, "frame,x,y\n0,0,0\n")["mota"] is None
    without_labels = run_score("frame,id,x,y\n0\n", "frame,id,x,y\n0,1,0,0\n")
    assert [without_labels[name] for name in ("moda", "mota", "fp", "idf1")] == [None, None, 1, 0]
    assert run_score("frame,id,x,y\n0\n", "")["hota"] is None


def test_csv_boxes_pair_with_motchallenge_rows(run_score):
    assert (
        run_score("1,1,5,5,9,9,1,-1,-1,-1\n", "frame,id,left,top,width,height\n0,3,5,5,9,9")["mota"]
        == 100
    )


@pytest.mark.parametrize(
    ("labels", "tracks", "message"),
    [
        ("", LABELS, "has no rows"),
        (LABELS, "1,1,5,5,9,9\n", "one has boxes"),
        (LABELS, "frame,id,x,y\n0,1,0,0\n1,,0,0\n", "frame 1 has a row with no id"),
        (LABELS, "frame,id,x,y\n1800,1,0,0\n", "share no frame"),
        ("1,1,5,5,9,9,0,3,1\n", "", "ignore every row"),
    ],
)
def test_incompatible_files_are_rejected(run_score, labels, tracks, message):
    with pytest.raises(SystemExit, match=message):
        run_score(labels, tracks)


def test_directories_are_paired_by_name_and_counts_are_summed(tmp_path, capsys):
    one_row = "frame,id,x,y\n0,1,0,0\n"
    write_files(
        tmp_path, {"gt/a.csv": LABELS + "2,1,0,0\n", "gt/1e3.CSV": one_row, "out/1e3.txt": one_row}
    )
    arguments = [str(tmp_path / "gt"), str(tmp_path / "out")]
    with pytest.raises(SystemExit, match=r"no a\.csv"):
        score.main(arguments)
    write_files(tmp_path, {"out/a.csv": ""})
    score.main(arguments)
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()[2:5]]
    assert rows == [["1e3", "100.0"], ["a", "0.0"], ["overall", "25.0"]]


@pytest.mark.parametrize("benchmark", ["MOT17", "MOT20"])
def test_motchallenge_ignore_and_class_rules_match_trackeval(tmp_path, benchmark):
    rng, name, labels, tracks = np.random.default_rng(0), f"{benchmark}-01", "", ""
    for person, class_id in enumerate([1] * 6 + list(range(2, 13)), 1):
        for frame in range(1, 11):
            box = np.array([7 * person, frame, 30, 60])
            considered = int(class_id == 1 and rng.random() < 0.8)
            labels += ",".join(map(str, [frame, person, *box, considered, class_id, 1])) + "\n"
            if rng.random() < 0.8:
                row = [frame, person, *(box + rng.normal(0, 3, 4)), 1, -1, -1, -1]
                tracks += ",".join(map(str, row)) + "\n"
    write_files(
        tmp_path, {f"gt/{name}/gt/gt.txt": labels, f"trackers/ours/data/{name}.txt": tracks}
    )
    dataset = trackeval.datasets.MotChallenge2DBox(
        {
            "GT_FOLDER": str(tmp_path / "gt"),
            "TRACKERS_FOLDER": str(tmp_path / "trackers"),
            "BENCHMARK": benchmark,
            "SKIP_SPLIT_FOL": True,
            "SEQ_INFO": {name: 10},
        }
    )
    data = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("ours", name), "pedestrian")
    expected = trackeval.metrics.CLEAR().eval_sequence(data)
    actual = score_files(tmp_path / "gt", tmp_path / "trackers/ours/data")["sequences"][name]
    for metric_name, trackeval_name in {
        "tp": "CLR_TP",
        "fp": "CLR_FP",
        "fn": "CLR_FN",
        "far": "FP_per_frame",
    }.items():
        assert actual[metric_name] == pytest.approx(expected[trackeval_name])


def test_failure_prints_one_line_and_exits_non_zero(tmp_path):
    command = [sys.executable, "-m", "mvbev.score", tmp_path / "absent.csv", tmp_path, "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "absent.csv: no such file" in result.stderr


def test_oriented_boxes_are_used_where_both_sides_have_them(run_score):
    header = "frame,id,left,top,width,height,Heading (deg),length,breadth\n"
    box = "0,0,28,28"  # the hull of both diagonals
    labels = header + "".join(
        f"{n},1,{box},{shape}\n" for n, shape in enumerate(["45,30,10"] * 3 + [",,"])
    )
    shapes = ["225,30,10", "135,30,10", "405,24,10", "135,30,10"]
    tracks = header + "".join(f"{n},1,{box},{shape}\n" for n, shape in enumerate(shapes))
    metrics = run_score(labels, tracks)
    assert (metrics["tp"], metrics["fp"], metrics["fn"]) == (3, 1, 1)
    assert (metrics["angle_error"], metrics["motp"]) == pytest.approx((90, 280 / 3))
    disjoint = run_score(header + f"0,1,{box},45,30,10\n", header + "0,1,15,-15,28,28,45,30,10\n")
    assert (disjoint["tp"], disjoint["hota"]) == (0, 0)
    axis_aligned = run_score(
        labels, "frame,id,left,top,width,height\n" + "".join(f"{n},1,{box}\n" for n in range(4))
    )
    assert (axis_aligned["tp"], axis_aligned["angle_error"]) == (4, None)
