import numpy as np
import pytest

from mvbev.diagnostics import collect_diagnostics
from mvbev.errors import InputError
from mvbev.pipeline.tracking import track_detections
from mvbev.readers import mapped_tracks, track_files
from mvbev.readers.track_files import read_tracks, write_tracks
from mvbev.records import Tracks

CLEAN_CSV = "frame,id,x,y\n0,1,1.5,-2.25\n0,,3,4\n2,,,\n5,1,1.125,0\n"


def read_content(tmp_path, text):
    (tmp_path / "file.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_tracks(tmp_path / "file.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace(",", "\t").encode("utf-16"),
        CLEAN_CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN_CSV.replace("\n", "\r"),
        CLEAN_CSV.replace(",", ", "),
        CLEAN_CSV.upper(),
        CLEAN_CSV.replace("x,y", "X (m),Y [m]"),
        CLEAN_CSV.replace("2,,,", "2"),
        CLEAN_CSV.replace("\n", ",\n\n,,,\n"),
        ("Caméra 2, frame by frame\n\n" + CLEAN_CSV).encode("cp1252"),
        'y,note,x,id,frame\n0,"a, b",1.125,1.0,5\n-2.25,,1.5,1,0\n4,,3,-1,0\n,,,,2',
    ],
)
def test_encoding_and_dialect_do_not_change_the_rows(tmp_path, text):
    tracks = read_content(tmp_path, text)
    assert tracks.frames.tolist() == [0, 0, 5] and tracks.ids.tolist() == [1, -1, 1]
    assert tracks.places.tolist() == [[1.5, -2.25], [3, 4], [1.125, 0]]
    assert tracks.listed_frames.tolist() == [0, 2, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("frame,id,x\n0,1,2", "needs a header"),
        ("frame,id,x (cells),y (cells)\n0,1,2,3", "needs a header"),
        ("t,track,x1,y1,x2,y2\n1,1,2,3,4,5", "needs a header"),
        ("frame,x,x,y\n0,1,2,3", "two x columns"),
        ("frame,id,x,y\n0,1,2,3\n0,1,4,5", "line 3: this frame already has this id"),
        ("frame,id,x,y\n0,1,2,3\n1,1,2", "line 3: a value is missing among x, y"),
        ("frame,id,x,y\n0,1,nan,3", "line 2: a value is missing"),
        ("frame,id,x,y\n0,1,inf,3", "line 2: x is infinite"),
        ("frame,id,x,y\n\n0,1,2 m,3", "line 3: x is '2 m'"),
        ("frame,id,x,y\n0,1,2,5,3,5", "line 2: more than 4 values"),
        ("frame,id,x,y\n0.5,1,2,3", "frame must be an integer"),
        ("frame,id,x,y\n1e30,1,2,3", "frame must be an integer"),
        ("frame,id,x,y\n,1,2,3", "frame is empty"),
        ("frame;id;x;y\n999;1;2;3\n1.000;1;2;3", "line 3: frame is ambiguous"),
        ('frame,id,x,y\n0,1,"1,234",3', "x is '1,234'"),
        ("1,1,2,3,4,5\n2,1,2,3,4", "line 2: a value is missing among left"),
        ("1,1,n/a,3,4,5\n2,1,2,3,4,5", "line 1: left is 'n/a'"),
        ("1,1,2\n2,1,2,3,4,5", "needs a header"),
        (bytes(range(256)) * 9, "file.csv"),
    ],
)
def test_error_names_the_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_content(tmp_path, text)


def test_motchallenge_is_one_based_and_world_coordinates_are_not_a_class(tmp_path):
    nine_columns, ten_columns = (
        read_content(tmp_path, "1,4,5,6,7,8,1,7,1\n"),
        read_content(tmp_path, "1,4,5,6,7,8,1,7,1.5,0\n"),
    )
    assert nine_columns.frames.tolist() == [0] and nine_columns.places.tolist() == [[5, 6, 7, 8]]
    assert nine_columns.columns["class"].tolist() == ["7"] and "class" not in ten_columns.columns


def test_written_tracks_keep_empty_frames_and_unknown_ids(tmp_path):
    frames = {
        3: {"ids": np.array([2, -1]), "places": np.array([[1.5, 2], [3, 4]])},
        1: {"ids": np.zeros(0, int), "places": np.zeros((0, 2))},
    }
    write_tracks(tmp_path / "out.csv", Tracks.from_frames(frames))
    expected = "frame,id,x,y\n1,,,\n3,2,1.5000,2.0000\n3,,3.0000,4.0000\n"
    assert (tmp_path / "out.csv").read_text() == expected


def test_negative_frame_numbers_round_trip(tmp_path):
    """They occur before the first frame of a first camera that starts late."""
    text = "frame,id,x,y\n-1000,1,1.0000,2.0000\n-5,,,\n-1,1,1.0000,2.0000\n0,1,1.0000,2.0000\n"
    tracks = read_content(tmp_path, text)
    assert tracks.frames.tolist() == [-1000, -1, 0]
    write_tracks(tmp_path / "out.csv", tracks)
    assert (tmp_path / "out.csv").read_text() == text


def test_corrupt_file_parses_or_raises_input_error(tmp_path):
    rng, outcomes = np.random.default_rng(0), set()
    for text in [CLEAN_CSV, "1,4,5,6,7,8,1,7,1\n2,4,5,6,7,8,1,1,1\n"] * 150:
        characters = np.array(list(text))
        characters[rng.integers(len(characters), size=2)] = rng.choice(list(',;."\n\0-e9 x'), 2)
        try:
            assert np.isfinite(read_content(tmp_path, "".join(characters)).places).all()
            outcomes.add("read")
        except InputError:
            outcomes.add("rejected")
    assert outcomes == {"read", "rejected"}


@pytest.mark.parametrize("delimiter", ",;\t| ")
def test_numpy_and_csv_parsers_agree(tmp_path, delimiter):
    """An empty row makes `Table.parse` use the `csv` module instead of NumPy."""

    def read_outcome(text):
        try:
            tracks = read_content(tmp_path, text)
        except InputError as error:
            return str(error)
        return tracks.frames.tolist(), tracks.ids.tolist(), tracks.places.tolist()

    edge_cases = [
        "1.000",
        "2.5",
        "1e2",
        "-3",
        "+4",
        "nan",
        "inf",
        "1,5",
        "1_0",
        "#1",
        "",
        " 8",
        '"9"',
    ]
    rng = np.random.default_rng(0)
    for _ in range(60):
        cells = rng.integers(0, 50, (3, 4)).astype(object)
        cells[rng.integers(3), rng.integers(4)] = rng.choice([*edge_cases, 10**20, 10**400])
        rows = [["frame", "id", "x", "y"], *cells]
        text = "".join(delimiter.join(map(str, row)) + "\n" for row in rows)
        assert read_outcome(text) == read_outcome(text + "\n"), text


def test_a_row_of_units_may_have_digits(tmp_path):
    (tmp_path / "a.csv").write_text("frame,x,y,score,acc\n-,cm,cm,0-1,m/s^2\n0,150,200,0.5,1")
    assert track_files.read_detections(tmp_path / "a.csv").places.tolist() == [[1.5, 2]]


@pytest.mark.parametrize("variant", ["sorted", "shuffled", "late classes", "motchallenge"])
def test_reading_in_blocks_equals_reading_at_once(tmp_path, monkeypatch, variant):
    rng, path = np.random.default_rng(0), tmp_path / "rows.csv"
    lines = [
        f"{n // 3},1,{n}.5,20,{30 * (n != 150)},40,{rng.normal():.2f},"
        + ("" if variant == "late classes" and n < 100 else "a" * (1 + n // 70))
        for n in (rng.permutation(200) if variant == "shuffled" else range(200))
    ]
    header = ["A title", "frame,id,left,top,width,height,score,class"]
    if variant == "motchallenge":
        header, lines = [], [line.rstrip("a") + "-1,-1,-1" for line in lines]
    path.write_text("\r\n".join(header + lines))
    results = []
    for block_size, chunk_row_count in ((10**6, 10**6), (500, 9)):
        monkeypatch.setattr(track_files, "BLOCK_BYTES", block_size)
        monkeypatch.setattr(mapped_tracks, "CHUNK_ROW_COUNT", chunk_row_count)
        with collect_diagnostics() as diagnostics:
            rows = track_files.read_detections(path)
        tracks = track_detections(rows, np.arange(67), np.arange(67) / 10, online=True)
        results.append((vars(rows), vars(tracks), list(map(str, diagnostics))))
    np.testing.assert_equal(*results)
    assert len(rows.ids) == 199 and "line" in diagnostics[0].source
